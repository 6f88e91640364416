import threading
from contextlib import ExitStack
from importlib.util import find_spec

import pytest
from browsers import browser, firefox, visit  # noqa: F401

# The array tests also run on machines without GDAL or the studio's extra.
if not all(map(find_spec, ("pyogrio", "starlette", "httpx"))):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture
def start(job):
    """Opens a session on the working folder's scene. Its keywords are those of a `Project`."""
    from torchrs.api.labelling import Project, Session

    with ExitStack() as sessions:

        def open_session(labels="labels.gpkg", images=("scene.tif",), settings=None, **keywords):
            return sessions.enter_context(Session(Project(images, labels, **keywords), settings))

        yield open_session


@pytest.fixture
def serve(start):
    """Serves a session on a free port of the loopback address, and returns the server."""
    from torchrs.studio.server import Server, listen

    with ExitStack() as servers:

        def open_server(session):
            server = Server(session, servers.enter_context(listen(0)))
            thread = threading.Thread(target=server.run_until_stopped)
            thread.start()
            servers.callback(thread.join)
            servers.callback(setattr, server, "should_exit", True)
            return server

        yield open_server
