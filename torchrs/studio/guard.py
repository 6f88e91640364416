"""Letting in only the user who started the studio."""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

MOST_BODY_BYTES = 1 << 20
# The port is free, since an SSH tunnel may have another at its near end.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:\d{1,5})?")
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none';"
    " frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


class Keys:
    """The secrets of one run.

    Attributes:
        token: the page is at /?token=TOKEN, and all that it asks for lies under /TOKEN/. A cookie would also be sent
            to other users' servers on this machine.
        ticket: it leads to the page once. A browser is started with it, since anyone can read a command line.
    """

    def __init__(self) -> None:
        self.token = secrets.token_hex(24)
        self.ticket: str | None = secrets.token_hex(24)


class Guard:
    """Middleware that answers every request which is not the user's own with an error."""

    def __init__(self, app: ASGIApp, keys: Keys) -> None:
        self._app = app
        self._keys = keys

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        answer = self._own_answer(Request(scope)) or self._app
        await answer(scope, receive, send_with_headers)

    def _own_answer(self, request: Request) -> Response | None:
        """None for a request that may pass."""
        headers = request.headers
        host = headers.get("host", "")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("The studio answers only at 127.0.0.1 or localhost.", 403)
        if headers.get("origin", f"http://{host}") != f"http://{host}":
            return PlainTextResponse("The studio answers only its own page.", 403)

        path = request.scope["path"]
        given = request.query_params.get("token", "") if path == "/" else path.removeprefix("/").partition("/")[0]
        if path == "/" and _matches(given, self._keys.ticket):
            self._keys.ticket = None
            return RedirectResponse(f"/?token={self._keys.token}")
        if not _matches(given, self._keys.token):
            return PlainTextResponse("Open the whole address that torchrs studio printed, with its token.", 403)

        if "transfer-encoding" in headers:
            return PlainTextResponse("A request must state its length.", 411)
        if int(headers.get("content-length", 0)) > MOST_BODY_BYTES:
            return PlainTextResponse("The request is too large.", 413)
        return None


def _matches(given: str, secret: str | None) -> bool:
    return secret is not None and secrets.compare_digest(given.encode(errors="replace"), secret.encode())
