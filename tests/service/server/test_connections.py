"""Connection handling: upgrades, keep-alive, pings and the listening address."""

import json
import socket
import time
from contextlib import closing
from http.client import HTTPConnection, HTTPResponse

import pytest

from boxscout import InvalidInputError
from boxscout.server.sockets import resolve_host
from boxscout.settings import ServerSettings
from tests.helpers import run_cli

H2C_HEADERS = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": ""}


@pytest.mark.parametrize("is_chunked", [False, True])
def test_h2c_upgrade_is_served_as_http_1(proposer, server, photo_jpeg, is_chunked):
    expected = proposer.propose(photo_jpeg, top_k=2).to_dict()
    with closing(HTTPConnection("127.0.0.1", server.http_port, timeout=60)) as connection:
        for _ in range(2):
            body = iter([photo_jpeg[:99], photo_jpeg[99:]]) if is_chunked else photo_jpeg
            connection.request("POST", "/proposals?top_k=2", body, H2C_HEADERS)
            assert json.load(connection.getresponse()) == expected


def test_h2c_upgrade_keeps_body_bytes_that_arrive_with_the_headers(server, photo_jpeg):
    headers = {"Host": "x", "Content-Length": len(photo_jpeg), **H2C_HEADERS}
    lines = ["POST /proposals HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
    with socket.create_connection(("127.0.0.1", server.http_port), timeout=60) as connection:
        connection.sendall("\r\n".join(lines).encode() + b"\r\n\r\n" + photo_jpeg)
        with HTTPResponse(connection) as response:
            response.begin()
            assert len(json.load(response)["proposals"]) == 100


def test_idle_connection_outlives_upload_timeout_and_uvicorn_default(limited_server):
    with closing(HTTPConnection("127.0.0.1", limited_server.http_port)) as connection:
        for idle_seconds in (0, 5.5):
            time.sleep(idle_seconds)
            connection.request("GET", "/healthz")
            assert json.load(connection.getresponse()) == {"status": "ok"}


def test_frequent_http2_pings_are_all_acknowledged(server):
    def send_frame(frame_type, payload=b""):
        connection.sendall(len(payload).to_bytes(3) + bytes([frame_type]) + bytes(5) + payload)

    settings_type, ping_type, goaway_type = 4, 6, 7
    with (
        socket.create_connection(("127.0.0.1", server.grpc_port), timeout=30) as connection,
        connection.makefile("rb") as stream,
    ):
        connection.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        send_frame(settings_type)
        for index in range(10):
            send_frame(ping_type, index.to_bytes(8))
            frame = None
            while frame != (ping_type, index.to_bytes(8)):
                header = stream.read(9)
                frame = header[3], stream.read(int.from_bytes(header[:3]))
                assert frame[0] != goaway_type


@pytest.mark.parametrize("host", ["0.0.0.0", "", "::", "0"])
@pytest.mark.parametrize("api_key", [None, " \n"])
def test_non_loopback_host_requires_key_or_allow_anonymous(host, api_key):
    address = resolve_host(host)
    with pytest.raises(InvalidInputError, match="--allow-anonymous"):
        ServerSettings(api_key=api_key).check_exposure(address)
    for values in ({"api_key": "sesame"}, {"allow_anonymous": True}, {"publish": "127.0.0.1"}):
        ServerSettings(**values).check_exposure(address)


def test_serve_refuses_before_it_binds(monkeypatch):
    monkeypatch.setattr("boxscout.server.core.logs.configure_json_logging", lambda: None)
    monkeypatch.setattr("boxscout.server.startup.bind_http_port", pytest.fail)
    assert "no API key" in run_cli("serve", "--host=0.0.0.0", status=2).stderr
