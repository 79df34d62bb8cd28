"""Resolve the listening address, and bind the ports."""

import socket

from boxscout.errors import BoxscoutError


def resolve_host(host: str) -> str:
    """The IP address that ``host`` binds. An empty host means all IPv4 interfaces."""
    try:
        addresses = socket.getaddrinfo(host or "0.0.0.0", 0, _get_address_family(host))
    except (OSError, UnicodeError) as error:
        raise BoxscoutError(f"host: cannot resolve {host!r}: {error}") from error
    return str(addresses[0][4][0])


def bind_http_port(address: str, port: int) -> socket.socket:
    listener = _create_listener("HTTP", address, port)
    # Connections inherit this; without it, a response's body waits for the ACK of its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def reserve_grpc_port(address: str, port: int) -> socket.socket:
    """Hold a port for workers that bind it with SO_REUSEPORT. This socket accepts nothing."""
    if not hasattr(socket, "SO_REUSEPORT"):
        raise BoxscoutError("workers: more than 1 needs SO_REUSEPORT, which this platform lacks")
    # Bind exclusively first: SO_REUSEPORT alone would silently share another server's port.
    with _create_listener("gRPC", address, port) as exclusive:
        bound_address = exclusive.getsockname()
    reservation = socket.socket(_get_address_family(address))
    for option in (socket.SO_REUSEADDR, socket.SO_REUSEPORT):
        reservation.setsockopt(socket.SOL_SOCKET, option, 1)
    reservation.bind(bound_address)
    return reservation


def _create_listener(protocol: str, address: str, port: int) -> socket.socket:
    family = _get_address_family(address)
    try:
        return socket.create_server((address, port), family=family, backlog=2048)
    except OSError as error:
        message = f"cannot listen for {protocol} on {address}:{port}: {error.strerror}"
        raise BoxscoutError(message) from error


def _get_address_family(host: str) -> socket.AddressFamily:
    return socket.AF_INET6 if ":" in host else socket.AF_INET
