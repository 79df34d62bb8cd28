# REPLICAS=4 docker compose -f compose.yaml -f docker/compose.replicas.yaml up
services:
  boxscout:
    ports: !reset []
    environment:
      # Replicas on one host would otherwise each take every core.
      - BOXSCOUT_THREADS=${BOXSCOUT_THREADS:-2}
    deploy:
      replicas: ${REPLICAS:-2}
  proxy:
    image: nginx:stable-alpine
    user: nginx
    volumes:
      - ./docker/nginx.conf:/etc/nginx/nginx.conf:ro
    ports:
      - ${BOXSCOUT_PUBLISH:-127.0.0.1}:8000:8080
      - ${BOXSCOUT_PUBLISH:-127.0.0.1}:50051:50050
    depends_on:
      boxscout:
        condition: service_healthy
        # nginx resolves the replicas' addresses when it starts.
        restart: true
    cap_drop: [ALL]
    restart: unless-stopped
