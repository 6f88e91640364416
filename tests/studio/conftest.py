import threading
from contextlib import ExitStack

import pytest
from browsers import browser, visit  # noqa: F401

pytest.importorskip("pyogrio")
pytest.importorskip("starlette")

from torchrs.api.labelling import Project, Session
from torchrs.studio.server import Server, listen


@pytest.fixture
def start(job):
    """Opens a session on the working folder's scene. Its keywords are those of a `Project`."""
    with ExitStack() as sessions:

        def open_session(labels="labels.gpkg", images=("scene.tif",), settings=None, **keywords):
            return sessions.enter_context(Session(Project(images, labels, **keywords), settings))

        yield open_session


@pytest.fixture
def serve(start):
    """Serves a session on a free port of the loopback address, and returns the server."""
    with ExitStack() as servers:

        def open_server(session):
            server = Server(session, servers.enter_context(listen(0)))
            thread = threading.Thread(target=server.run_until_stopped)
            thread.start()
            servers.callback(thread.join)
            servers.callback(setattr, server, "should_exit", True)
            return server

        yield open_server
