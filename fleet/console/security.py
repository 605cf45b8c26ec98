"""What every request must pass, and the headers that every reply gets.

There are no cookies, so a browser adds no credentials to another site's request. But the metrics may need no token on
loopback, and any web page can make its browser ask for them there. So requests from other sites are refused.
"""

import re
from collections.abc import Collection

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from fleet.console.common import error_reply
from fleet.console.server_socket import ServerSocket, is_loopback
from fleet.console.tokens import METRICS_VARIABLE, Access, Tokens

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
_METRICS_PATH = re.compile(r"/metrics/?|/api/metrics(/.*)?")
_PROXY_HEADERS = ("forwarded", "x-forwarded-", "x-real-ip", "via")


class SecurityMiddleware:
    def __init__(self, app: ASGIApp, listen_on: ServerSocket, tokens: Tokens, public: Collection[str]) -> None:
        """The `public` paths reveal nothing, and need no token."""
        self._app = app
        self._names = {"localhost", listen_on.host.lower()}
        self._tokens = tokens
        self._public = public
        # A proxy or a sidecar connects from loopback too, and need leave no sign of itself. So the peer's address
        # proves nothing, and whoever sets a token or listens more widely is taken to have such a proxy.
        self._metrics_are_open = listen_on.is_loopback and not tokens.any_was_set

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refused = self._check(scope["method"], scope["path"], Headers(scope=scope))
        await (refused or self._app)(scope, receive, send_with_headers)

    def _check(self, method: str, path: str, headers: Headers) -> Response | None:
        reading = method in ("GET", "HEAD")
        if not (reading and path in self._public):
            if _is_cross_site(headers):
                return error_reply(403, "requests from other sites are refused; a proxy must pass on the Host header")
            if refused := self._check_token(reading and _METRICS_PATH.fullmatch(path) is not None, headers):
                return refused
        if not reading and ACTION_HEADER not in headers:
            return error_reply(403, f"an action needs the header '{ACTION_HEADER}: 1'")
        if "transfer-encoding" in headers:
            return error_reply(411, "a body needs a Content-Length")
        if int(headers.get("content-length", 0)) > MAX_BODY:
            return error_reply(413, f"a body may have {MAX_BODY} bytes at most")
        return None

    def _check_token(self, reads_metrics: bool, headers: Headers) -> Response | None:
        access = self._tokens.access_for(headers.get("authorization", ""))
        if access is Access.ALL:
            return None
        if access is Access.METRICS:
            return None if reads_metrics else error_reply(403, "the metrics token can only read the metrics")
        if reads_metrics and self._metrics_are_open and self._is_local(headers):
            return None
        wanted = f"the token in the coordinator's ${METRICS_VARIABLE}" if reads_metrics else "the console's token"
        response = error_reply(401, f"send {wanted} as 'Authorization: Bearer TOKEN'")
        response.headers["WWW-Authenticate"] = "Bearer"
        return response

    def _is_local(self, headers: Headers) -> bool:
        """A page that rebinds its own name to this address still sends that name. A tunnel may change the port."""
        if any(name.startswith(_PROXY_HEADERS) for name in headers):
            return False
        match = _HOST.fullmatch(headers.get("host", "").lower())
        return match is not None and ((name := match[1] or match[2]) in self._names or is_loopback(name))


def _is_cross_site(headers: Headers) -> bool:
    # This header is right even behind a proxy that changes Host, but browsers send it only to HTTPS and loopback.
    if site := headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    if "origin" not in headers:
        return False
    # Another site's page cannot set X-Forwarded-Host. Each proxy adds to it, and the browser asked the first.
    hosts = (headers.get("host", ""), headers.get("x-forwarded-host", "").partition(",")[0].strip())
    return headers["origin"].partition("://")[2].lower() not in {host.lower() for host in hosts if host}
