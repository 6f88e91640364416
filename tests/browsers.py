"""Real browsers for tests. Import the fixtures `browser`, `visit` and `firefox` into a conftest.py."""

import shutil
import socket

import pytest

LAPTOP = {"viewport": {"width": 1366, "height": 768}}
PHONE = {"viewport": {"width": 390, "height": 844}, "device_scale_factor": 2, "is_mobile": True, "has_touch": True}
_TIMEOUT_MS = 30_000
_GESTURE_STEPS = 8


@pytest.fixture(scope="module")
def browser():
    """Headless Chromium from the PATH. Playwright runs an event loop in this thread, so it ends with the module."""
    api = pytest.importorskip("playwright.sync_api")
    path = shutil.which("chromium")
    if path is None:
        pytest.skip("needs Chromium")
    with api.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])
        yield chromium
        chromium.close()


@pytest.fixture
def visit(browser):
    """Opens an address on a `LAPTOP` or a `PHONE`, and returns the page. An uncaught script error fails the test."""
    contexts = []
    errors = []

    def open_page(address, screen=LAPTOP):
        context = browser.new_context(**screen)
        contexts.append(context)
        context.set_default_timeout(_TIMEOUT_MS)
        page = context.new_page()
        page.on("pageerror", errors.append)
        page.goto(address)
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors


@pytest.fixture
def firefox(tmp_path):
    """Playwright drives only its own build of Firefox, so Mozilla's driver does."""
    marionette = pytest.importorskip("marionette_driver.marionette")
    path = shutil.which("firefox-esr") or shutil.which("firefox")
    if path is None:
        pytest.skip("needs Firefox")
    with socket.create_server(("127.0.0.1", 0)) as free:
        _, port = free.getsockname()
    driver = marionette.Marionette(
        bin=path, port=port, headless=True, workspace=str(tmp_path), gecko_log=str(tmp_path / "gecko.log"),
        prefs={"network.dns.disabled": True},
    )  # fmt: skip
    try:
        driver.start_session()
        yield driver
    finally:
        driver.cleanup()


def next_frame(page):
    """Wait until the page has handled its input and been drawn."""
    page.evaluate("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))")


def drag(page, start, end):
    """Drag the mouse between two (x, y), and rest there so that nothing is flung."""
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end, steps=_GESTURE_STEPS)
    page.wait_for_timeout(100)
    page.mouse.up()
    next_frame(page)


def touch(page, *fingers):
    """Move fingers together over the screen, each given as its first and its last (x, y)."""
    session = page.context.new_cdp_session(page)
    for step in range(_GESTURE_STEPS + 1):
        share = step / _GESTURE_STEPS
        points = [
            {"x": x + share * (last_x - x), "y": y + share * (last_y - y), "id": number}
            for number, ((x, y), (last_x, last_y)) in enumerate(fingers)
        ]
        session.send("Input.dispatchTouchEvent", {"type": "touchMove" if step else "touchStart", "touchPoints": points})
        next_frame(page)
    page.wait_for_timeout(100)
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    session.detach()
    next_frame(page)
