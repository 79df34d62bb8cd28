"""Exits with 0 while the service in this container is ready."""

import os
import ssl
import sys
from http.client import HTTPConnection, HTTPSConnection

address = ("127.0.0.1", int(os.environ.get("BOXSCOUT_HTTP_PORT") or 8000))
if os.environ.get("BOXSCOUT_TLS_CERT"):
    # The certificate names the public host, not the loopback address.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    connection = HTTPSConnection(*address, context=context)
else:
    connection = HTTPConnection(*address)
connection.request("GET", "/readyz")
sys.exit(connection.getresponse().status != 200)
