# The CPU service. docs/deployment.md has the GPU and replica variants.
services:
  boxscout:
    build:
      context: .
      dockerfile: docker/Dockerfile
    ports:
      - ${BOXSCOUT_PUBLISH:-127.0.0.1}:8000:8000
      - ${BOXSCOUT_PUBLISH:-127.0.0.1}:50051:50051
    environment:
      # The service refuses to start beyond loopback without one of the next two.
      - BOXSCOUT_PUBLISH=${BOXSCOUT_PUBLISH:-127.0.0.1}
      - BOXSCOUT_API_KEY
      - BOXSCOUT_ALLOW_ANONYMOUS
      - BOXSCOUT_DEVICE
      - BOXSCOUT_WORKERS
      - BOXSCOUT_THREADS
      - BOXSCOUT_REFINER
      - BOXSCOUT_REFINERS
      - BOXSCOUT_MAX_BYTES
      - BOXSCOUT_MAX_PIXELS
      - BOXSCOUT_MAX_QUEUE
      - BOXSCOUT_MAX_QUEUE_BYTES
      - BOXSCOUT_MAX_SIDE_LIMIT
      - BOXSCOUT_MAX_TILES
      - BOXSCOUT_UPLOAD_TIMEOUT
      - BOXSCOUT_KEEP_ALIVE_TIMEOUT
      - BOXSCOUT_SHUTDOWN_TIMEOUT
      - BOXSCOUT_LABEL_STUDIO_URL
      - BOXSCOUT_LABEL_STUDIO_TOKEN
    read_only: true
    # Several workers share their metrics through files in a temporary directory.
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped
    # Longer than the service's default shutdown timeout.
    stop_grace_period: 70s
