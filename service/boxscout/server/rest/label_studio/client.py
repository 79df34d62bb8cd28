"""Fetch images from the operator's Label Studio, and from no other address."""

import base64
import posixpath
import re
import ssl
import time
from functools import cache

import httpx
import msgspec

from boxscout.errors import CancelledError, InvalidInputError, TooLargeError, UnavailableError
from boxscout.pipeline.timing import CancellationCheck
from boxscout.server.rest.bodies import decode_base64
from boxscout.settings import ServerSettings

_MAX_REDIRECTS = 3
_STORAGE_SCHEMES = ("s3://", "gs://", "azure-blob://")
_JWT = re.compile(r"[\w-]+\.[\w-]+\.[\w-]*", re.ASCII)
_TOKEN_HINT = "set BOXSCOUT_LABEL_STUDIO_TOKEN to a token from its page Account & Settings"

# Loading the certificates takes tens of milliseconds.
_get_ssl_context = cache(ssl.create_default_context)


class _AccessToken(msgspec.Struct):
    access: str


class LabelStudioClient:
    """The connections of one request. Every URL is checked before anything is sent to it."""

    def __init__(
        self, settings: ServerSettings, token: str | None, is_cancelled: CancellationCheck
    ) -> None:
        self._settings, self._token, self._is_cancelled = settings, token, is_cancelled
        self._base_url = httpx.URL(f"{settings.label_studio_url}/")
        # Without trust_env, no proxy variable can route the token through another host.
        self._http = httpx.Client(
            headers={"Accept-Encoding": "identity"},
            verify=_get_ssl_context(),
            trust_env=False,
            timeout=settings.upload_timeout,
            follow_redirects=False,
        )

    def close(self) -> None:
        self._http.close()

    def fetch_image(self, location: str, task_id: int) -> bytes:
        """The encoded image at ``location``: a URL, a path, or a storage or ``data:`` URI."""
        if location.startswith("data:"):
            return decode_base64(location)
        if location.startswith(_STORAGE_SCHEMES):
            file_uri = base64.urlsafe_b64encode(location.encode()).decode()
            location = f"tasks/{task_id}/resolve/?fileuri={file_uri}"
        elif re.match("/[^/]", location) and not location.startswith(self._base_url.path):
            location = location[1:]  # Label Studio omits its own path prefix.
        try:
            url = self._check_url(self._base_url.join(location), "the image is at")
            self._set_authorization()
            return self._send_request(self._http.build_request("GET", url))
        except (httpx.InvalidURL, ValueError) as error:
            if isinstance(error, InvalidInputError):
                raise
            raise InvalidInputError("the image's URL or the token is malformed") from error
        except httpx.HTTPError as error:
            message = f"the request to Label Studio at {self._base_url} failed"
            raise UnavailableError(f"{message}: {type(error).__name__}") from error

    def _check_url(self, url: httpx.URL, subject: str) -> httpx.URL:
        base = self._base_url
        is_same_origin = (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port)
        is_below_base = f"{posixpath.normpath(url.path)}/".startswith(base.path)
        if not (is_same_origin and is_below_base) or url.userinfo:
            # The query is left out, since a presigned one is a credential.
            address = f"{url.scheme}://{url.netloc.decode()}{url.path}"[:200]
            raise InvalidInputError(
                f"{subject} {address}, but boxscout fetches only from --label-studio-url {base}"
            )
        return url

    def _set_authorization(self) -> None:
        """A personal access token is exchanged for a short-lived one; a legacy token is sent."""
        if not self._token or "Authorization" in self._http.headers:
            return
        authorization = f"Token {self._token}"
        if _JWT.fullmatch(self._token):
            url = self._base_url.join("api/token/refresh/")
            request = self._http.build_request("POST", url, json={"refresh": self._token})
            reply = msgspec.json.decode(self._send_request(request), type=_AccessToken)
            authorization = f"Bearer {reply.access}"
        self._http.headers["Authorization"] = authorization

    def _send_request(self, request: httpx.Request) -> bytes:
        deadline = time.monotonic() + self._settings.upload_timeout
        for _ in range(_MAX_REDIRECTS + 1):
            response = self._http.send(request, stream=True)
            try:
                if not response.next_request:
                    return self._read_body(response, deadline)
            finally:
                response.close()
            request = response.next_request
            self._check_url(request.url, "Label Studio redirects to")
        raise InvalidInputError(f"Label Studio redirects more than {_MAX_REDIRECTS} times")

    def _read_body(self, response: httpx.Response, deadline: float) -> bytes:
        if not response.is_success:
            is_refused = response.status_code in (401, 403)
            raise InvalidInputError(
                f"Label Studio answers {response.url.path[:200]} with status {response.status_code}"
                + (f"; {_TOKEN_HINT}" if is_refused else "")
            )
        body, max_bytes = bytearray(), self._settings.max_bytes
        for chunk in response.iter_raw():
            body += chunk
            if len(body) > max_bytes:
                raise TooLargeError(f"the image is over the limit of {max_bytes:,} bytes")
            if self._is_cancelled():
                raise CancelledError("the call was cancelled")
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("the body did not arrive within upload_timeout")
        return bytes(body)
