# BOXSCOUT_WORKERS=4 docker compose -f compose.yaml -f docker/compose.gpu.yaml up --build
services:
  boxscout:
    build:
      args:
        FLAVOUR: gpu
    environment:
      - BOXSCOUT_DEVICE=cuda
      - BOXSCOUT_CUDA_MEMORY_MIB
    deploy:
      resources:
        reservations:
          devices:
            - driver: nvidia
              device_ids: ["${GPU:-0}"]
              capabilities: [gpu]
