"""The studio as a user meets it, in Chromium and in Firefox."""

import os
from pathlib import Path

import numpy as np
import pytest
from browsers import LAPTOP, PHONE, drag, next_frame, touch
from labelling import features
from scenes import NAMES, read_raster, stripes, write_raster

from torchrs.api.labelling import Settings
from torchrs.raster.legend import read_legend

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=60_000)

ON_SCREEN = """async ([row, col]) => {
  const { map } = await import(document.querySelector("script").src.replace("main.js", "viewer.js"));
  const box = map.getContainer().getBoundingClientRect();
  const { x, y } = map.latLngToContainerPoint([row, col]);
  return [box.x + x, box.y + y];
}"""
FIRST_TILE = """([selector, rows, cols]) =>
  [...document.querySelector(selector).getContext("2d").getImageData(0, 0, cols, rows).data]"""


def at(page, row, col):
    return page.evaluate(ON_SCREEN, [row, col])


def drawn(page, layer):
    """The (60, 90, 3) colours of a layer's only tile."""
    return np.reshape(page.evaluate(FIRST_TILE, [f"{layer} canvas.leaflet-tile", 60, 90]), (60, 90, 4))[..., :3]


def add_class(page, name):
    page.fill("#new-class", name)
    page.keyboard.press("Enter")
    expect(page.locator("#classes .active .name")).to_have_text(name)
    expect(page.locator("#viewer")).to_have_attribute("data-tool", "brush")


def saved(page):
    expect(page.locator("#saving")).to_have_attribute("data-state", "saved")
    return features("new.gpkg")


def settle(page):
    expect(page.locator("#status")).to_have_attribute("data-state", "settled")


@pytest.fixture
def open_studio(serve, start, visit):
    def open_page(*screen, **keywords):
        page = visit(serve(start(**keywords)).address, *screen)
        expect(page.locator("#viewer")).to_have_attribute("data-image", "drawn")
        return page

    return open_page


def test_from_no_labels_to_an_exported_map(open_studio):
    write_raster("scene.tif", stripes(noise=500)[0])
    page = open_studio(labels="new.gpkg")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    hostile = "<img src=x onerror=alert(1)>"
    for stripe, name in enumerate(["forest", hostile]):
        add_class(page, name)
        for row in (5, 45):
            drag(page, at(page, row, 30 * stripe + 8), at(page, row + 6, 30 * stripe + 22))
    add_class(page, "town")
    page.keyboard.press("p")
    for corner in [(10, 65), (10, 85), (30, 85), (30, 65), (10, 65)]:
        page.mouse.click(*at(page, *corner))
    labels = saved(page)
    assert [one["name"] for one in labels] == ["forest", "forest", hostile, hostile, "town"]
    assert labels[-1]["shape"].bounds == pytest.approx((500_650, 3_999_700, 500_850, 3_999_900), abs=2)

    settle(page)
    expect(page.locator("#accuracy .bars")).to_contain_text(hostile)
    assert page.locator("img").count() == 1
    page.keyboard.press("v")
    page.mouse.click(*at(page, 20.5, 75.5))
    expect(page.locator("#pixel h3")).to_have_text("town")
    expect(page.locator("#pixel .values li").first).to_have_text(f"band 1{read_raster('scene.tif')[0, 20, 75]}")

    page.click("#open-export")
    page.click("#start-export")
    expect(page.locator("#export-status")).to_have_text("The map is exported.")
    expect(page.locator("#export-command")).to_contain_text("torchrs classify scene.tif --labels new.gpkg")
    palette = np.array([list(bytes.fromhex(colour[1:])) for colour in read_legend("map.legend.csv").colours])
    np.testing.assert_array_equal(drawn(page, ".prediction"), palette[read_raster("map.tif")[0] - 1])
    origin = page.url.partition("/?")[0]
    assert requests
    assert all(url.startswith(origin) for url in requests)


def test_a_draft_says_so_and_the_controls_change_the_view(open_studio):
    page = open_studio(class_field="id", settings=Settings("mlc"))
    settle(page)
    held = []
    page.route("**/map?*settled=1*", lambda route: held.append(route))
    with page.expect_request("**/map?*settled=1*"):
        page.select_option("#smooth", "majority")
    expect(page.locator("#status b")).to_have_text("Draft")
    page.unroute("**/map?*settled=1*")
    settle(page)
    expect(page.locator("#model-summary")).to_contain_text("majority smoothing")

    classes = drawn(page, ".prediction")
    page.keyboard.press("c")
    expect(page.locator("#confidence-key")).to_be_visible()
    assert (drawn(page, ".prediction") != classes).any(2).all()
    page.mouse.move(*at(page, 10.5, 70.5))
    expect(page.locator("#position")).to_have_text(f"{NAMES[2]} 100% · row 10, column 70")

    for field, value in [("The value with no red", "0"), ("The value with full red", "2550")]:
        page.get_by_title(field).fill(value)
        page.keyboard.press("Enter")
    expect(page.locator("#viewer")).to_have_attribute("data-image", "drawn")
    np.testing.assert_allclose(
        drawn(page, ".leaflet-layer:not(.prediction)")[..., 0], read_raster("scene.tif")[3] / 10, atol=0.6
    )
    page.click("#suggest")
    expect(page.locator("#suggestions li").first).to_be_visible()


def test_edits_reach_a_second_tab_and_survive_a_reload_and_a_failure(open_studio, visit):
    first = open_studio(labels="new.gpkg")
    second = visit(first.url)
    add_class(first, "water")
    drag(first, at(first, 10, 10), at(first, 10, 40))
    second.locator("#classes .name").dblclick()
    second.keyboard.type("lake\n")
    expect(first.locator("#classes .name")).to_have_text("lake")
    second.keyboard.press("e")
    drag(second, at(second, 2, 25), at(second, 20, 25))
    assert len(saved(second)) == 2
    first.keyboard.press("Control+z")
    assert len(saved(first)) == 1
    first.reload()
    first.click("#redo")
    assert [one["name"] for one in saved(first)] == ["lake", "lake"]

    os.rename("new.gpkg", "moved.gpkg")
    first.keyboard.press("b")
    drag(first, at(first, 40, 10), at(first, 40, 40))
    expect(first.locator("#unsaved")).to_contain_text("Not saved")
    assert not Path("new.gpkg").exists()
    os.rename("moved.gpkg", "new.gpkg")
    first.click("#retry")
    assert len(saved(first)) == 3
    first.get_by_title("Delete lake").click()
    assert saved(first) == []


def test_the_wheel_zooms_by_how_far_it_turns(open_studio):
    page = open_studio(labels="new.gpkg")
    scale = page.locator("#scale")
    expect(scale).to_have_text("10 m pixels · 8:1")
    pointer = at(page, 20, 30)
    page.mouse.move(*pointer)
    for _ in range(5):
        page.mouse.wheel(0, -4)
        next_frame(page)
    page.wait_for_timeout(400)
    expect(scale).to_have_text("10 m pixels · 8:1")
    page.mouse.wheel(0, -100)
    expect(scale).to_have_text("10 m pixels · 16:1")
    assert at(page, 20, 30) == pytest.approx(pointer, abs=2)


def test_one_finger_paints_and_two_zoom(open_studio):
    page = open_studio(PHONE, labels="new.gpkg")
    add_class(page, "water")
    page.evaluate("scrollTo(0, 0)")
    touch(page, (at(page, 10, 10), at(page, 10, 50)))
    [stroke] = saved(page)
    assert stroke["shape"].centroid.coords[0] == pytest.approx((500_300, 3_999_900), abs=10)
    expect(page.locator("#scale")).to_contain_text("4:1")
    touch(page, (at(page, 30, 35), at(page, 30, 25)), (at(page, 30, 55), at(page, 30, 65)))
    expect(page.locator("#scale")).to_contain_text("8:1")
    assert saved(page) == [stroke]
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["viewport"]["width"]


def test_a_hand_on_the_screen_does_not_take_over_a_stroke(open_studio):
    page = open_studio(LAPTOP | {"has_touch": True}, labels="new.gpkg")
    add_class(page, "water")
    page.mouse.move(*at(page, 10, 10))
    page.mouse.down()
    page.mouse.move(*at(page, 10, 30))
    touch(page, (at(page, 40, 60), at(page, 45, 60)))
    page.mouse.move(*at(page, 10, 50))
    page.mouse.up()
    [stroke] = saved(page)
    assert stroke["shape"].centroid.coords[0] == pytest.approx((500_300, 3_999_900), abs=10)


def test_in_firefox(serve, start, firefox):
    firefox.set_window_rect(width=1366, height=900)
    firefox.timeout.implicit = 60
    firefox.navigate(serve(start(class_field="id", settings=Settings("mlc"))).address)
    firefox.find_element("css selector", "#status[data-state=settled][data-drawn='1']")
    firefox.find_element("css selector", "button[data-tool=brush]").click()
    viewer = firefox.find_element("id", "viewer")
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    mouse.pointer_move(-340, 200, origin=viewer).pointer_down().pointer_move(-200, 200, origin=viewer)
    mouse.pointer_up().perform()
    firefox.find_element("css selector", "#status[data-state=settled][data-drawn='2']")
    assert features("labels.gpkg")[-1]["shape"].centroid.coords[0] == pytest.approx((500_115, 3_999_450), abs=10)
    assert firefox.find_element("id", "position").text.startswith(NAMES[0])
    firefox.actions.sequence("wheel", "wheel").scroll(0, 0, 0, -120, origin=viewer).perform()
    firefox.find_element("xpath", "//*[@id='scale' and contains(., '16:1')]")
