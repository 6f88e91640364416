"""Time torchrs against its peers.

    python scripts/benchmark.py [SUITE ...] [--match TEXT] [--device cuda] [--record]

--record stores the results under docs/benchmarks/ and rewrites the tables of docs/benchmarks.md from them.
"""

import argparse
import json
import pkgutil
import platform
import re
import sys
import traceback
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

import benchmarks
from benchmarks.harness import measure
from datasets import Missing

from torchrs.core.device import describe_device, resolve_device

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- Everything below is written by scripts/benchmark.py -->"
SUITES = [module.name for module in pkgutil.iter_modules(benchmarks.__path__) if module.name != "harness"]
PACKAGES = "torch numba triton numpy scikit-learn scikit-learn-intelex faiss-cpu faiss-gpu scikit-image pomegranate pgmpy pulearn pymaxflow scikit-fuzzy rasterio"  # noqa: E501


def machine(device: str) -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    return {
        "processor": model[1] if model else platform.processor(),
        "device": describe_device(resolve_device(device)),
        "versions": {name: installed[name] for name in PACKAGES.split() if name in installed},
    }


def duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 0.9995 else f"{seconds * 1000:.3g} ms"


def row(record: dict[str, Any]) -> str:
    cells = [record["name"], duration(record["seconds"]), "", "", "", ""]
    if peers := record["peers"]:
        fastest = min(peers, key=lambda name: peers[name]["seconds"])
        seconds, agreement = peers[fastest]["seconds"], next(iter(peers.values()))["agreement"]
        verdict = f"{agreement:.2%}" + ("" if record["agrees"] else " (too low)")
        cells[2:] = fastest, duration(seconds), f"{seconds / record['seconds']:.1f}x", verdict
    return f"| {' | '.join(cells)} |"


def render() -> str:
    """The docs' tables, from the recorded results."""
    lines = []
    for file in sorted((DOCS / "benchmarks").glob("*.json")):
        results = json.loads(file.read_text())
        lines += ["", f"## {results['title']}", "", f"{results['processor']}, {results['device']}.", ""]
        lines += [
            "| Work | torchrs | Fastest peer | Its time | Speed-up | Agreement |",
            "|---|--:|---|--:|--:|--:|",
        ]
        lines += [row(record) for record in results["cases"]]
    return "\n".join(lines) + "\n"


def plot(records: list[dict[str, Any]], path: str) -> None:
    """A bar for each case that has a peer, the smallest speed-up on top."""
    from matplotlib.figure import Figure

    ratios = {r["name"]: min(p["seconds"] for p in r["peers"].values()) / r["seconds"] for r in records if r["peers"]}
    names = sorted(ratios, key=ratios.__getitem__, reverse=True)
    axes = Figure((12, 1 + 0.22 * len(names)), layout="constrained").add_subplot()
    axes.barh([name.replace("`", "") for name in names], [ratios[name] - 1 for name in names], left=1)
    axes.set(xscale="log", xlabel="Speed-up over the fastest peer")
    axes.tick_params(labelsize=8)
    axes.figure.savefig(path)


def run_suite(name: str, device: str, match: str, peers: bool) -> tuple[dict[str, Any], bool]:
    """A suite's results, and whether all its cases ran and agreed. A failing case does not stop the others."""
    suite, records, sound = import_module(f"benchmarks.{name}"), [], True
    for case in suite.cases(device):
        if match not in case.name:
            continue
        case.peers = case.peers if peers else {}
        try:
            records.append(measure(case))
        except (ImportError, Missing) as error:
            print(f"  skipped {case.name}: {error}")
        except Exception:
            traceback.print_exc()
            sound = False
        else:
            print(row(records[-1]), flush=True)
            sound &= records[-1]["agrees"]
    return {"title": suite.__doc__.splitlines()[0].rstrip("."), **machine(device), "cases": records}, sound


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--match", default="", help="only cases whose name holds this text")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-peers", action="store_true", help="time torchrs alone")
    parser.add_argument("--plot", metavar="PNG", help="draw the speed-ups")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no such suite: {', '.join(unknown)}")

    sound, records = True, []
    for name in arguments.suites or SUITES:
        results, suite_is_sound = run_suite(name, arguments.device, arguments.match, not arguments.no_peers)
        sound &= suite_is_sound
        records += results["cases"]
        if arguments.record and results["cases"]:
            file = DOCS / "benchmarks" / f"{resolve_device(arguments.device).type}-{name}.json"
            if arguments.match and file.exists():
                cases = json.loads(file.read_text())["cases"] + results["cases"]
                results["cases"] = list({case["name"]: case for case in cases}.values())
            file.write_text(json.dumps(results, indent=1) + "\n")
            page = DOCS / "benchmarks.md"
            page.write_text(page.read_text().partition(MARK)[0] + MARK + "\n" + render())
    if arguments.plot:
        plot(records, arguments.plot)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
