"""The report in real browsers, driven by their own mouse, wheel and touch input."""

import io
import time

import numpy as np
import pytest
from browsers import PHONE, drag, next_frame, touch
from pages import HOSTILE
from PIL import Image
from scenes import box, stripes, write_raster, write_vectors

import torchrs

ROWS, COLS = 60, 90
WATER = [0x3B, 0x76, 0xC4]
READOUT = "20 water\nConfidence 0.45\nx 500455.0, y 3999895.0 · row 10, column 45"


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With map.html, whose confidence is a hundredth of the column and whose last rows are nodata, and found.html."""
    folder = tmp_path_factory.mktemp("pages")
    image, codes = stripes()
    codes[50:] = 0
    scene = write_raster(folder / "scene.tif", image)
    torchrs.write_report(
        write_raster(folder / "map.tif", codes.astype(np.uint16), nodata=0), scene, folder / "map.html",
        confidence=write_raster(folder / "confidence.tif", np.indices(codes.shape, np.float32)[1] / 100),
        legend={3: HOSTILE, 20: "water"}, tables=[("Wide", ["Class", *range(30)], [["forest", *range(1000, 1030)]])],
    )  # fmt: skip
    footprints = write_vectors(folder / "found.gpkg", [box(20, 40, 10, 10)], area_m2=[1e4], confidence=[0.8])
    torchrs.write_report(footprints, scene, folder / "found.html")
    return folder


@pytest.fixture
def address(folder):
    return (folder / "map.html").as_uri()


def image_box(page):
    next_frame(page)
    return page.locator("#image").bounding_box()


def after_timers(page):
    """Leaflet gathers the wheel's turns for 10 ms. A later timer of the same page runs later, however busy it is."""
    next_frame(page)
    page.evaluate("new Promise((done) => setTimeout(done, 20))")


def place(box, row, col):
    """Where the centre of a pixel is on the screen."""
    return box["x"] + (col + 0.5) * box["width"] / COLS, box["y"] + (row + 0.5) * box["height"] / ROWS


def colours(screenshot, *places):
    image = Image.open(io.BytesIO(screenshot)).convert("RGB")
    return [list(image.getpixel((int(x), int(y)))) for x, y in places]


def test_hovering_gives_the_class_the_position_and_the_confidence(visit, address):
    page = visit(address)
    box = image_box(page)
    page.mouse.move(*place(box, 10, 45))
    assert page.inner_text("#readout") == READOUT
    page.mouse.move(*place(box, 40, 2))
    assert page.inner_text("#readout").startswith(f"3 {HOSTILE}\nConfidence 0.02")
    page.mouse.move(*place(box, 55, 45))
    assert page.inner_text("#readout").startswith("No data\nx ")
    assert page.title() == "map.tif · torchrs"

    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.reload()
    assert [url for url in requests if not url.startswith("data:")] == [address]


def test_the_divider_the_layers_and_the_opacity(visit, address):
    page = visit(address)
    box = image_box(page)
    left, right = place(box, 10, 35), place(box, 10, 55)
    assert colours(page.screenshot(), left, right) == [WATER, WATER]
    divider = page.locator("#divider").bounding_box()
    middle = divider["y"] + divider["height"] / 2
    drag(page, (divider["x"], middle), (place(box, 0, 45)[0], middle))
    assert image_box(page) == box
    assert [colour == WATER for colour in colours(page.screenshot(), left, right)] == [False, True]

    page.select_option("#layer", "confidence")
    (confident,) = colours(page.screenshot(), right)
    page.locator("#opacity").fill("0")
    (bare,) = colours(page.screenshot(), right)
    assert WATER != confident != bare


def test_the_wheel_zooms_by_how_far_it_turns_and_the_view_outlasts_resizing(visit, address):
    page = visit(address)
    fitted = image_box(page)
    pointer = place(fitted, 10, 60)
    page.mouse.move(*pointer)
    for _ in range(20):
        page.mouse.wheel(0, -2)
    after_timers(page)
    assert 1.05 < image_box(page)["width"] / fitted["width"] < 1.5
    page.mouse.wheel(0, -120)
    after_timers(page)
    zoomed = image_box(page)
    assert 1.6 < zoomed["width"] / fitted["width"] < 3
    assert place(zoomed, 10, 60) == pytest.approx(pointer, abs=8)

    drag(page, pointer, (pointer[0] - 80, pointer[1] + 40))
    moved = image_box(page)
    assert (moved["x"] - zoomed["x"], moved["y"] - zoomed["y"]) == pytest.approx((-80, 40), abs=1)

    def centre():
        viewer, image = page.locator("#viewer").bounding_box(), image_box(page)
        return viewer["x"] + viewer["width"] / 2 - image["x"], viewer["y"] + viewer["height"] / 2 - image["y"]

    before = centre()
    page.set_viewport_size({"width": 1000, "height": 640})
    assert image_box(page)["width"] == pytest.approx(moved["width"], abs=1)
    assert centre() == pytest.approx(before, abs=2)


def test_on_a_phone(visit, address):
    page = visit(address, PHONE)
    fitted = image_box(page)
    page.touchscreen.tap(*place(fitted, 10, 45))
    page.locator("#readout").wait_for()
    assert page.inner_text("#readout") == READOUT
    assert page.is_visible("#touch-hint")

    divider = page.locator("#divider").bounding_box()
    middle = divider["y"] + divider["height"] / 2
    touch(page, ((divider["x"], middle), (40, middle)))
    assert page.locator("#divider").bounding_box()["x"] == pytest.approx(40, abs=3)

    x, y = place(fitted, 30, 50)
    touch(page, ((x - 30, y), (x - 90, y)), ((x + 30, y), (x + 90, y)))
    zoomed = image_box(page)
    assert zoomed["width"] / fitted["width"] == pytest.approx(3, rel=0.05)
    assert page.evaluate("[visualViewport.scale, scrollY]") == [1, 0]

    touch(page, ((x, y + 100), (x, y - 100)))
    scrolled = page.evaluate("scrollY")
    assert scrolled > 150
    assert image_box(page)["y"] + scrolled == pytest.approx(zoomed["y"], abs=1)

    page.locator("td", has_text="1,029").scroll_into_view_if_needed()
    assert page.locator("td", has_text="1,000").bounding_box()["x"] < 0
    assert page.locator("th", has_text="forest").bounding_box()["x"] > 0
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_print_shows_the_whole_map_and_keeps_the_legend_s_colours(visit, address):
    page = visit(address)
    page.click("#in")
    page.emulate_media(media="print")
    box = image_box(page)
    assert box == pytest.approx(page.locator("#viewer").bounding_box(), abs=1)
    assert colours(page.screenshot(), place(box, 10, 31)) == [WATER]
    assert page.locator(".swatch").first.evaluate("(one) => getComputedStyle(one).printColorAdjust") == "exact"


def test_outlines_leave_the_image_in_view(visit, folder):
    page = visit((folder / "found.html").as_uri())
    box = image_box(page)
    inside, outside = place(box, 25, 45), place(box, 40, 70)
    edge = place(box, 25, 39.5)
    outlined = colours(page.screenshot(), inside, outside, edge)
    page.mouse.move(*inside)
    assert page.inner_text("#readout").startswith("1 building\nFootprint of 10,000.0 m², 80% likely to be right")
    page.mouse.move(*outside)
    assert page.inner_text("#readout").startswith("0 other\nx ")
    page.locator("#opacity").fill("0")
    bare = colours(page.screenshot(), inside, outside, edge)
    assert [one == other for one, other in zip(outlined, bare, strict=True)] == [True, True, False]


def test_in_firefox(firefox, address):
    firefox.set_window_rect(width=1366, height=900)
    firefox.navigate(address)

    def box_of(name):
        firefox.execute_async_script("setTimeout(arguments[0], 100)")
        return firefox.find_element("id", name).rect

    def mouse():
        return firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})

    fitted = box_of("image")
    x, y = map(round, place(fitted, 10, 45))
    mouse().pointer_move(x, y).perform()
    assert firefox.find_element("id", "readout").text == READOUT

    divider = box_of("divider")
    middle = round(divider["y"] + divider["height"] / 2)
    mouse().pointer_move(round(divider["x"]), middle).pointer_down().pointer_move(x, middle).pointer_up().perform()
    screenshot = firefox.screenshot(format="binary", full=False)
    shown = colours(screenshot, place(fitted, 20, 35), place(fitted, 20, 55))
    assert [colour == WATER for colour in shown] == [False, True]

    firefox.actions.sequence("wheel", "wheel").scroll(x + 50, y, 0, -120).perform()
    deadline = time.monotonic() + 60
    while (zoomed := box_of("image")) == fitted:
        assert time.monotonic() < deadline
    assert 1.2 < zoomed["width"] / fitted["width"] < 2.5
