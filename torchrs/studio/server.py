"""The web server, on this machine's loopback address."""

import socket
import threading
import webbrowser
from collections.abc import Callable
from functools import partial
from pathlib import Path

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import HTMLResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from xstatic.pkg import leaflet

from torchrs.api.labelling import Session, TorchrsError
from torchrs.studio.actions import ACTIONS
from torchrs.studio.arguments import Body
from torchrs.studio.guard import Guard, Keys
from torchrs.studio.queries import QUERIES

_HOST = "127.0.0.1"
_STATIC = Path(__file__).with_name("static")


def listen(port: int) -> socket.socket:
    """With port 0, the system picks a free one."""
    try:
        listener = socket.create_server((_HOST, port))
    except OSError as error:
        raise TorchrsError(f"Cannot listen on port {port}: {error.strerror}. Choose another with `port`.") from error
    # Small answers would otherwise wait 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


class Server(uvicorn.Server):
    """The studio for one session, at `address`."""

    def __init__(self, session: Session, listener: socket.socket) -> None:
        self._keys = Keys()
        self._listener = listener
        self._origin = f"http://{_HOST}:{listener.getsockname()[1]}"
        self.address = f"{self._origin}/?token={self._keys.token}"
        app = Guard(_application(session, self._keys.token), self._keys)
        # A log of requests would hold the token.
        config = uvicorn.Config(
            app, log_level="error", access_log=False, lifespan="off", ws="none", proxy_headers=False,
            server_header=False,
        )  # fmt: skip
        super().__init__(config)

    def open_browser(self) -> None:
        address = f"{self._origin}/?token={self._keys.ticket}"
        threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()

    def run_until_stopped(self) -> None:
        self.run([self._listener])


def _application(session: Session, token: str) -> Starlette:
    page = (_STATIC / "index.html").read_text("utf-8").replace("{token}", token)

    async def act(action: Callable[[Session, Body], None], request: Request) -> Response:
        await run_in_threadpool(action, session, Body(await request.body()))
        return JSONResponse(await run_in_threadpool(session.state))

    async def refuse(_: Request, error: Exception) -> Response:
        return PlainTextResponse(str(error).encode(errors="replace"), 400)

    routes = [
        *(Route(f"/{name}", partial(query, session)) for name, query in QUERIES.items()),
        *(Route(f"/{name}", partial(act, action), methods=["POST"]) for name, action in ACTIONS.items()),
        Mount("/static", StaticFiles(directory=_STATIC)),
        Mount("/leaflet", StaticFiles(directory=leaflet.BASE_DIR)),
    ]
    return Starlette(
        routes=[Route("/", lambda _: HTMLResponse(page)), Mount(f"/{token}", routes=routes)],
        exception_handlers={TorchrsError: refuse, OSError: refuse},
    )
