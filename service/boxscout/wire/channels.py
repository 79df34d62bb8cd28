"""gRPC channel options: the transport's, and the client's retry policy."""

import json

from boxscout.errors import InvalidInputError
from boxscout.v1 import proposals_pb2 as pb

MAX_RETRIES = 4  # gRPC makes at most 5 attempts.
_SERVICE = pb.DESCRIPTOR.services_by_name["ProposalService"]
# The HTTP/2 flow-control window, in bytes, and so the most that arrives before it is read.
WINDOW_BYTES = 2**21
TRANSPORT_OPTIONS = [
    # A fixed window takes a typical image in one frame. Estimating the window would cost a ping
    # and its timers on most calls.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", WINDOW_BYTES),
    ("grpc.http2.max_frame_size", WINDOW_BYTES),
    ("grpc.enable_channelz", 0),
]


def make_channel_options(retries: int) -> list[tuple[str, int | str]]:
    if retries not in range(MAX_RETRIES + 1):
        raise InvalidInputError(f"retries must be from 0 to {MAX_RETRIES}, not {retries!r}")
    # A stream cannot be retried once it has a reply.
    names = [method.name for method in _SERVICE.methods if not method.client_streaming]
    method_config = {
        "name": [{"service": _SERVICE.full_name, "method": name} for name in names],
        "retryPolicy": {
            "maxAttempts": retries + 1,
            "initialBackoff": "0.25s",
            "backoffMultiplier": 3,
            "maxBackoff": "10s",
            "retryableStatusCodes": ["RESOURCE_EXHAUSTED", "UNAVAILABLE"],
        },
    }
    return [
        *TRANSPORT_OPTIONS,
        ("grpc.service_config", json.dumps({"methodConfig": [method_config] if retries else []})),
        # By default, a request over 256 KiB is not retried.
        ("grpc.per_rpc_retry_buffer_size", 2**30),
        # Reconnect to a restarted server before the next attempt.
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 1000),
        # One connection for each client, so that clients spread over the server's workers.
        ("grpc.use_local_subchannel_pool", 1),
        ("grpc.max_receive_message_length", -1),
    ]
