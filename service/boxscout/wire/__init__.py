"""Protobuf and gRPC conventions that the server and its clients share."""

# Allowance, in bytes, for the fields of a request other than the image.
ENVELOPE_BYTES = 2**20
