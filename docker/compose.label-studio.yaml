# docker compose -f compose.yaml -f docker/compose.label-studio.yaml up --build
# docs/label-studio.md has the steps in Label Studio.
services:
  boxscout:
    environment:
      - BOXSCOUT_LABEL_STUDIO_URL=http://label-studio:8080
  label-studio:
    image: heartexlabs/label-studio:1.23.2
    # Anyone who can reach Label Studio can sign up, so BOXSCOUT_PUBLISH does not apply to it.
    ports:
      - 127.0.0.1:8080:8080
    environment:
      # By default Label Studio refuses every private address, and so the backend's. This list
      # leaves out only the ranges of Docker's networks, 172.16.0.0/12 and 192.168.0.0/16.
      - USE_DEFAULT_BANNED_SUBNETS=false
      - USER_ADDITIONAL_BANNED_SUBNETS=0.0.0.0/8,10.0.0.0/8,100.64.0.0/10,127.0.0.0/8,169.254.0.0/16,::/0
      # It sends a legacy token to the backend, and refuses that token by default.
      - LABEL_STUDIO_ENABLE_LEGACY_API_TOKEN=true
      - COLLECT_ANALYTICS=false
      - LATEST_VERSION_CHECK=false
      - SENTRY_DSN=
      - FRONTEND_SENTRY_DSN=
    volumes:
      - label-studio:/label-studio/data
    restart: unless-stopped
volumes:
  label-studio:
