"""Time torchrs against its peers, and rank the cases by their speed-up.

    python scripts/benchmark.py [SUITE ...] [--match TEXT] [--device cuda] [--plot speed.png]
    python scripts/benchmark.py --scene IMAGE... --labels PATH [--field NAME] --plot speed.png

--record stores the results under docs/benchmarks/ and rewrites the tables of docs/benchmarks.md from them.
"""

import argparse
import json
import pkgutil
import platform
import re
import sys
import traceback
import warnings
from collections.abc import Iterable
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

from benchmarks import scenes, suites, tables
from benchmarks.harness import Case, measure
from datasets import Missing

from torchrs.core.device import describe_device, resolve_device
from torchrs.core.errors import TorchrsError
from torchrs.ops.simd import IS_AVX2

DOCS = Path(__file__).parent.parent / "docs"
MARK = "<!-- Everything below is written by scripts/benchmark.py -->"
SUITES = [module.name for module in pkgutil.iter_modules(suites.__path__)]
ON_ANY_SCENE = ["methods", "features", "commands"]
PACKAGES = "torch numba triton numpy scipy scikit-learn scikit-learn-intelex faiss-cpu faiss-gpu scikit-image pomegranate pgmpy pulearn pymaxflow scikit-fuzzy rasterio xarray bottleneck"  # noqa: E501


def machine(device: str) -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text() if info.exists() else "")
    installed = {package.name.lower().replace("_", "-"): package.version for package in metadata.distributions()}
    return {
        "processor": model[1] if model else platform.processor(),
        "device": describe_device(resolve_device(device)),
        "versions": {name: installed[name] for name in PACKAGES.split() if name in installed},
    }


def record(suite: Any, device: str, case: tables.Record) -> None:
    """Store a case in place of its last run, and write the docs' tables again."""
    file = DOCS / "benchmarks" / f"{resolve_device(device).type}-{suite.__name__.rpartition('.')[2]}.json"
    earlier = json.loads(file.read_text()) if file.exists() else {"cases": [], "versions": {}}
    lines = ",\n".join(map(json.dumps, {tables.title(own): own for own in (*earlier["cases"], case)}.values()))
    used = machine(device)
    # The other cases' peers may not be installed now.
    used["versions"] = earlier["versions"] | used["versions"]
    head = json.dumps({"title": suite.__doc__.splitlines()[0].rstrip("."), **used})
    file.write_text(f'{head[:-1]}, "cases": [\n{lines}\n]}}\n')

    page, results = DOCS / "benchmarks.md", [json.loads(own.read_text()) for own in sorted(file.parent.glob("*.json"))]
    parts = [f"## {r['title']}\n\n{r['processor']}, {r['device']}.\n\n{tables.table(r['cases'])}" for r in results]
    page.write_text("\n\n".join([page.read_text().partition(MARK)[0] + MARK, *parts]) + "\n")


def run(cases: Iterable[Case], arguments: argparse.Namespace) -> Iterable[tables.Record | None]:
    """The record of each case that is wanted, or None for one that fails, which does not stop the others."""
    for case in cases:
        if not re.search(arguments.match, f"{case.name}, {case.scene}"):
            continue
        case.peers = {} if arguments.no_peers else case.peers
        try:
            yield measure(case)
        except (ImportError, Missing) as error:
            print(f"  skipped {case.name}: {error}")
        except Exception:
            print(f"  failed {case.name}: {traceback.format_exc()}")
            yield None


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}; by default all")
    parser.add_argument("--scene", nargs="+", type=Path, metavar="IMAGE", help="your own scene, with --labels")
    parser.add_argument("--labels", type=Path)
    parser.add_argument("--field")
    parser.add_argument("--match", default="", metavar="REGEX", help="only cases whose name holds this")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--no-peers", action="store_true", help="time torchrs alone")
    parser.add_argument("--plot", metavar="PNG", help="draw the speed-ups")
    parser.add_argument("--record", action="store_true")
    arguments = parser.parse_args()
    allowed = ON_ANY_SCENE if arguments.scene else SUITES
    if unknown := set(arguments.suites) - set(allowed):
        parser.error(f"choose among the suites {', '.join(allowed)}; not {', '.join(unknown)}")
    if bool(arguments.scene) != bool(arguments.labels) or (arguments.scene and arguments.record):
        parser.error("--scene goes with --labels, and without --record")
    try:
        has_gpu = resolve_device(arguments.device).type == "cuda"
        arguments.own = [[scenes.Own(arguments.scene, arguments.labels, arguments.field)]] if arguments.scene else []
    except TorchrsError as error:
        parser.error(str(error))
    if "avx2" in arguments.suites and not IS_AVX2:
        parser.error("the suite avx2 needs AVX2 without AVX-512; run make bench-avx2")
    left_out = ["avx2"] if has_gpu else ["avx2", "gpu"]
    arguments.suites = arguments.suites or [name for name in allowed if name not in left_out]
    return arguments


def main() -> int:
    arguments, records, sound = parse(), [], True
    warnings.simplefilter("ignore")
    print(tables.HEADER)
    for name in arguments.suites:
        suite = import_module(f"{suites.__name__}.{name}")
        for result in run(suite.cases(arguments.device, *arguments.own), arguments):
            sound &= result is not None and result["agrees"]
            if result is not None:
                records.append(result)
                print(tables.row(result), flush=True)
                if arguments.record:
                    record(suite, arguments.device, result)
    if ranked := tables.ranked(records):
        print("\nBy speed-up, the smallest first:\n", tables.HEADER, *map(tables.row, ranked), sep="\n")
    if arguments.plot:
        tables.plot(records, arguments.plot)
    return 0 if sound else 1


if __name__ == "__main__":
    sys.exit(main())
