"""Time the studio in a browser, on scenes of the size of a Sentinel-2 tile.

    python scripts/studio_times.py [--side 10980] [--strokes 7] [--folder PATH]

It needs Playwright and Chromium. Making the scenes takes minutes, so they are kept if a folder is given. Times are by
the wall clock, and the browser shares the cores with the studio.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from datasets import Missing, write_scene, write_sentinel2_product
from playwright.sync_api import Page, sync_playwright

CLASSES = 5
STROKES_PER_CLASS = 3
SCREEN = {"width": 1440, "height": 900}
# From the end of the next stroke, the seconds until the whole view is drawn anew, and until nothing more will change.
WATCH_NEXT_STROKE = """() => {
  const status = document.getElementById("status");
  const before = status.dataset.drawn;
  window.times = new Promise((resolve) => addEventListener("pointerup", () => {
    const start = performance.now();
    let draft;
    const observer = new MutationObserver(() => {
      if (["", before].includes(status.dataset.drawn)) return;
      const seconds = (performance.now() - start) / 1000;
      draft ??= seconds;
      if (status.dataset.busy === "true") return;
      observer.disconnect();
      resolve([draft, seconds]);
    });
    observer.observe(status, { attributes: true });
  }, { once: true, capture: true }));
}"""


def scenes(folder: Path, side: int) -> Iterator[tuple[str, Path]]:
    geotiff = folder / f"scene_{side}x{side}.tif"
    yield "6-band GeoTIFF without overviews", geotiff if geotiff.exists() else write_scene(folder, side, side)[0]
    try:
        product = next(folder.glob("*.SAFE"), None) or write_sentinel2_product(folder, side)[0]
    except Missing as error:
        print(f"Skipped the JPEG 2000 product: {error}")
        return
    yield "Sentinel-2 product in JPEG 2000", product


@contextmanager
def studio(scene: Path) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "torchrs", "studio", scene, "--labels", Path(folder, "labels.gpkg")]
        with subprocess.Popen([*command, "--no-browser"], stdout=subprocess.PIPE, text=True) as process:
            try:
                yield process.stdout.readline().strip()
            finally:
                process.terminate()


def stroke(page: Page, position: int, random: np.random.Generator) -> None:
    """Paint a class somewhere near the middle of the view."""
    box = page.locator("#viewer").bounding_box()
    x, y = np.array([box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]) + random.uniform(-280, 240, 2)
    page.keyboard.press(str(position % CLASSES + 1))
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 40, y + 20, steps=3)
    page.mouse.up()


def rest(page: Page) -> None:
    """Wait until the view is finished, and then as long as a user looks at it."""
    page.wait_for_timeout(1000)
    page.wait_for_selector("#status[data-busy=false]")
    page.wait_for_timeout(2500)


def time_strokes(page: Page, count: int, random: np.random.Generator) -> np.ndarray:
    """(strokes, 2) seconds to the draft, and to the finished view."""
    times = []
    for number in range(count):
        rest(page)
        page.evaluate(WATCH_NEXT_STROKE)
        stroke(page, number, random)
        times.append(page.evaluate("window.times"))
    return np.array(times)


def show(name: str, seconds: list[float], target: float | None = None) -> None:
    worst = f", at most {max(seconds):.2f} s" if len(seconds) > 1 else ""
    goal = f" (target {target:g} s)" if target else ""
    print(f"  {name}: {statistics.median(seconds):.2f} s{worst}{goal}", flush=True)


def measure(page: Page, scene: Path, strokes: int) -> None:
    random = np.random.default_rng(0)
    start = time.perf_counter()
    with studio(scene) as address:
        page.goto(address)
        page.wait_for_selector("#viewer[data-image=drawn]")
        show("From the command to the whole first image", [time.perf_counter() - start], 5)
        for number in range(CLASSES):
            page.fill("#new-class", f"class {number + 1}")
            page.keyboard.press("Enter")
            page.locator("#classes li").nth(number).wait_for()

        page.click("#zoom-native")
        rest(page)
        for number in range(CLASSES * STROKES_PER_CLASS):
            stroke(page, number, random)
        drafts, settled = time_strokes(page, strokes, random).T.tolist()
        show("From a stroke to the draft, at full resolution", drafts, 0.5)
        show("From a stroke to the settled view", settled, 3)

        page.click("#zoom-fit")
        drafts, finished = time_strokes(page, strokes, random).T.tolist()
        show("From a stroke to the draft, with the whole scene in view", drafts, 0.5)
        show("From such a stroke, on pixels not yet decoded, to the trained model's view", finished)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--side", type=int, default=10_980)
    parser.add_argument("--strokes", type=int, default=7, help="how many are timed in each view")
    parser.add_argument("--folder", type=Path, help="where to keep the scenes of this side")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        folder = arguments.folder or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--disable-gpu"])
        for name, scene in scenes(folder, arguments.side):
            print(name)
            page = browser.new_page(viewport=SCREEN)
            page.set_default_timeout(90_000)
            measure(page, scene, arguments.strokes)
            page.close()


if __name__ == "__main__":
    main()
