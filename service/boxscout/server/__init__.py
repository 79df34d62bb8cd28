"""The service: start-up, and REST and gRPC over one core."""
