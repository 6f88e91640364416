"""Only the user gets in. Every request here goes to a studio that the test has started."""

import os
import socket
import subprocess
import sys
from pathlib import Path
from queue import Queue
from urllib.parse import urlsplit

import httpx
import pytest
from labelling import features, settled, square
from scenes import run

from torchrs.api.labelling import Settings
from torchrs.studio.actions import ACTIONS
from torchrs.studio.guard import MOST_BODY_BYTES
from torchrs.studio.queries import QUERIES

STROKE = {"points": square(50, 0, 4), "radius": None, "code": 3}


def client_of(address):
    """A client whose relative paths have the token."""
    origin, _, token = address.partition("/?token=")
    return httpx.Client(base_url=f"{origin}/{token}/", trust_env=False, timeout=120)


@pytest.fixture
def session(start):
    return start(class_field="id", settings=Settings("mlc"))


@pytest.fixture
def server(serve, session):
    return serve(session)


@pytest.fixture
def client(server):
    with client_of(server.address) as own:
        yield own


def test_nothing_is_served_without_the_token(server, client):
    origin, _, token = server.address.partition("/?token=")
    page = client.get(server.address)
    assert "torchrs studio" in page.text
    assert "default-src 'self'" in page.headers["content-security-policy"]
    assert "set-cookie" not in page.headers
    for wrong in ("", token[:-1], token + "0", token.upper(), "é"):
        assert client.get(f"{origin}/?token={wrong}").status_code == 403
        for name in [*QUERIES, "static/main.js", "leaflet/leaflet.css"]:
            assert client.get(f"{origin}/{wrong}/{name}").status_code == 403
        for name in ACTIONS:
            assert client.post(f"{origin}/{wrong}/{name}", json=STROKE).status_code == 403
    assert len(features("labels.gpkg")) == 9


def test_other_hosts_and_origins_are_refused_but_a_tunnel_is_not(client):
    port = client.base_url.port
    hosts = [{"Host": host} for host in ("example.test", f"localhost.example.test:{port}", f"x@127.0.0.1:{port}")]
    origins = [{"Origin": origin} for origin in ("http://example.test", "null", f"http://127.0.0.1:{port + 1}")]
    for headers in hosts + origins:
        assert client.get("scene", headers=headers).status_code == 403
        assert client.post("draw", json=STROKE, headers=headers).status_code == 403
    assert len(features("labels.gpkg")) == 9
    tunnel = {"Host": "localhost:9999", "Origin": "http://localhost:9999"}
    assert client.post("draw", json=STROKE, headers=tunnel).status_code == 200
    assert len(features("labels.gpkg")) == 10


def test_the_browser_is_started_with_a_ticket_that_works_once(server, client, monkeypatch):
    opened = Queue()
    monkeypatch.setattr("webbrowser.open", opened.put)
    server.open_browser()
    address = opened.get(timeout=30)
    assert urlsplit(server.address).query not in address
    assert client.get(address, follow_redirects=True).url == server.address
    assert client.get(address).status_code == 403


def test_no_other_file_is_served(client):
    assert client.get("static/main.js").status_code == 200
    for path in (
        "scene.tif",
        "labels.gpkg",
        "static/%2e%2e/server.py",
        "static/..%2fserver.py",
        "leaflet/%2e%2e/__init__.py",
    ):
        assert client.get(path).status_code == 404


def test_nothing_is_written_but_beside_the_labels(session, client):
    settled(session)
    Path("elsewhere").mkdir()
    Path("link.html").symlink_to("elsewhere/report.html")
    before = sorted(Path().rglob("*"))
    for name in (
        "../map",
        "elsewhere/map",
        os.path.abspath("map"),
        "a\\b",
        ".hidden",
        "",
        "a\x00",
        "a\n",
        "scene",
        "link",
    ):
        assert client.post("export", json={"name": name, "overwrite": True}).status_code == 400
    assert sorted(Path().rglob("*")) == before


def test_requests_are_limited_in_size(client):
    assert client.post("draw", content=b" " * (MOST_BODY_BYTES + 1)).status_code == 413
    assert client.post("draw", content=iter([b"{}"])).status_code == 411
    assert client.post("draw", json=STROKE | {"points": [[1, 1]] * 20_001}).status_code == 400


def test_bad_input_gets_a_message_and_changes_nothing(client):
    before = Path("labels.gpkg").read_bytes()
    for body in (b"", b"[]", b"{}", b"[" * 100_000, b'{"points": [[NaN, 1]], "radius": 1, "code": 3}'):
        assert client.post("draw", content=body).status_code == 400
    changes = [{"code": 4}, {"code": True}, {"radius": -1}, {"points": [[1, 2]]}, {"points": [["a", {}]] * 3}]
    posts = [("draw", STROKE | change) for change in changes]
    posts += [("recolour-class", {"code": 3, "colour": "red;x"}), ("undo", {}), ("delete-class", {"code": 10**30})]
    posts += [("configure", {"method": method, "features": [step], "smooth": None}) for method, step in
              [("auto", "texture"), ("svm", []), ("os.system", "pca")]]  # fmt: skip
    for name, values in posts:
        answer = client.post(name, json=values)
        assert (answer.status_code, answer.headers["content-type"]) == (400, "text/plain; charset=utf-8")
    image = {"bands": "1,2,3", "low": "0,0,0", "high": "9,9,9", "gamma": 1, "level": 0, "window": "0,0,9,9"}
    assert client.get("image", params=image).content.startswith(b"\x89PNG")
    for change in (
        {"bands": "1,2,9"},
        {"low": "nan,0,0"},
        {"gamma": 0},
        {"level": -1},
        {"level": 99},
        {"window": "99,0,1,1"},
    ):
        assert client.get("image", params=image | change).status_code == 400
    assert client.get("pixel", params={"row": -1, "col": 0}).status_code == 400
    assert Path("labels.gpkg").read_bytes() == before


def test_the_command_prints_its_address_and_a_kill_loses_nothing(job):
    command = [sys.executable, "-m", "torchrs", "studio", "scene.tif", "--labels", "new.gpkg", "--no-browser"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            address = process.stdout.readline().strip()
            assert urlsplit(address).hostname == "127.0.0.1"
            with client_of(address) as client:
                for code, name in enumerate(["west", "middle", "east"], 1):
                    client.post("add-class", json={"name": name}).raise_for_status()
                    stroke = {"points": [[30 * code - 15, 5], [30 * code - 15, 50]], "radius": 5, "code": code}
                    client.post("draw", json=stroke).raise_for_status()
        finally:
            process.kill()
    assert "middle" in run("classify", "scene.tif", "--labels", "new.gpkg", "-o", "map.tif", "--method", "mlc").output


def test_the_first_image_needs_no_pytorch_and_is_read_while_that_loads(job):
    script = """
import sys, types, torchrs.cli.studio, torchrs.studio.server
from torchrs.api.labelling import Project, Session, Tile, learner
learner.Learner.follow = lambda *_: None
views = Session(Project(["scene.tif"], "new.gpkg")).views
views.image([1, 2, 3], views.stretch(views.describe()["rgb"], 2), 1, Tile(0, 0, 9, 9))
assert "torch" not in sys.modules
sys.modules["torch"] = types.ModuleType("half of torch")
views.image([1, 2, 4], views.stretch([1, 2, 4], 2), 1, Tile(0, 0, 9, 9))
views.pixel(1, 1)
"""
    assert subprocess.run([sys.executable, "-c", script]).returncode == 0


def test_mistakes_on_the_command_line(job):
    words = "studio", "scene.tif", "--no-browser", "--labels"
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert "--port" in run(*words, "new.gpkg", "--port", taken.getsockname()[1], status=1).output
    assert "is also an input" in run(*words, "scene.tif", status=1).output
    assert "missing or read-only" in run(*words, "nowhere/new.gpkg", status=1).output
    assert "per_class" in run(*words, "new.gpkg", "--per-class", 0, status=1).output
    assert not Path("new.gpkg").exists()
