"""Peak memory and time of `torchrs classify` on a scene the size of a Sentinel-2 tile, and on a tenth of it.

    python scripts/whole_tile.py [JOB ...] [--rows N ...]

It needs about 3 GB in the temporary folder, and Linux.
"""

import argparse
import os
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import datasets

SIDE, BANDS = 10_980, 10
JOBS = {
    "auto": "--method auto",
    "svm": "--method svm",
    "dlsvm": "--method dlsvm -p n_neighbors=32",
    "gmm-nbc": "--method gmm-nbc",
    "tan": "--method tan",
    "matched-mrf": "--method svm --features matched --smooth mrf",
}


def measure(scene: Path, labels: Path, options: str) -> str:
    words = ["classify", scene, "--labels", labels, "-o", scene.with_name("map.tif"), "--overwrite", "--folds", "0"]
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "torchrs", *words, *options.split()], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    return "failed" if status else f"{usage.ru_maxrss * 1024 / 1e9:.2f} GB, {time.perf_counter() - start:.0f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=f"any of {', '.join(JOBS)}; by default all")
    parser.add_argument("--rows", type=int, nargs="+", default=[SIDE // 10, SIDE])
    arguments = parser.parse_args()
    with TemporaryDirectory() as folder:
        # A child starts with its parent's peak memory, so this process stays small.
        with ProcessPoolExecutor(1) as pool:
            files = [
                pool.submit(datasets.write_scene, Path(folder), rows, SIDE, BANDS).result() for rows in arguments.rows
            ]
        print(f"| Options | {' | '.join(f'{rows:,} rows' for rows in arguments.rows)} |")
        for job in arguments.jobs or JOBS:
            print(f"| `{JOBS[job]}` | {' | '.join(measure(*pair, JOBS[job]) for pair in files)} |", flush=True)


if __name__ == "__main__":
    main()
