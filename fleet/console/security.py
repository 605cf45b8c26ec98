"""What every request must pass, and the headers that every reply gets.

There are no cookies, so a browser adds no credentials to another site's request. But without a token, whoever
can reach loopback may act, and any web page can make its browser do that. So requests from other sites are refused.
"""

import hmac
import re
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fleet.console.common import error_reply
from fleet.console.server_socket import is_loopback

MAX_BODY = 1024
# A form cannot send this header. Another site's script would need a preflight, which nothing here grants.
ACTION_HEADER = "X-Fleet-Action"

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self';"
    " base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([\w.-]+))(?::\d+)?")


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, host: str, token: str | None, public: Collection[str]) -> None:
        """The `public` paths reveal nothing, and need no token."""
        self._app = app
        self._names = {"localhost", host.lower()}
        self._token = token
        self._public = public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refused = self._check(scope["method"], scope["path"], Headers(scope=scope))
        await (refused or self._app)(scope, receive, send_with_headers)

    def _check(self, method: str, path: str, headers: Headers) -> Response | None:
        reading = method in ("GET", "HEAD")
        # A page that rebinds its own name to this address has no token, so with one any name will do.
        if self._token is None and not self._is_local(headers.get("host", "")):
            return error_reply(403, "without a token, this server answers only to localhost and loopback addresses")
        if not (reading and path in self._public):
            if _is_cross_site(headers):
                return error_reply(403, "requests from other sites are refused")
            if self._token is not None and not _has_token(headers, self._token):
                response = error_reply(401, "send the coordinator's token as 'Authorization: Bearer TOKEN'")
                response.headers["WWW-Authenticate"] = "Bearer"
                return response
        if not reading and ACTION_HEADER not in headers:
            return error_reply(403, f"an action needs the header '{ACTION_HEADER}: 1'")
        if "transfer-encoding" in headers:
            return error_reply(411, "a body needs a Content-Length")
        if int(headers.get("content-length", 0)) > MAX_BODY:
            return error_reply(413, f"a body may have {MAX_BODY} bytes at most")
        return None

    def _is_local(self, host: str) -> bool:
        """Any port will do, as a tunnel changes it."""
        match = _HOST.fullmatch(host.lower())
        return match is not None and ((name := match[1] or match[2]) in self._names or is_loopback(name))


def _is_cross_site(headers: Headers) -> bool:
    # This header is right even behind a proxy that changes Host, but browsers send it only to HTTPS and loopback.
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    return "origin" in headers and headers["origin"].partition("://")[2].lower() != headers.get("host", "").lower()


def _has_token(headers: Headers, token: str) -> bool:
    scheme, _, given = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and hmac.compare_digest(given.strip().encode(), token.encode())
