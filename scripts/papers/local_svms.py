"""The local-SVM paper's comparison: accuracy and time against k and against each threshold.

python -m papers.local_svms [PLOT.png]
"""

import sys
import time
from typing import Any

import datasets
from datasets import Data
from matplotlib.figure import Figure

from torchrs.local import BKNNSVM, DAGLSVM, DLSVM, KNN, KNNSVM, tune
from torchrs.svm import SVC, TunedSVC

SETS = {
    "satimage": datasets.satimage,
    "6-band scene": lambda: datasets.six_band(5000)[0],
    "Dubai a": lambda: datasets.dubai("a").standardised(),
    "Indian Pines": lambda: datasets.indian_pines_random(3000).standardised(),
}
KS = (8, 16, 32, 64, 128, 256)
THRESHOLDS = {BKNNSVM: ("uncertainty", (0.005, 0.02, 0.05, 0.2, 0.4)), DLSVM: ("margin", (0.1, 0.25, 0.5, 1.0, 1.5))}
# Wider than the grid that `train` uses, which leaves out the slowest settings.
GRID = {
    "n_neighbors": (16, 32, 64, 128, 256, 512),
    "C": (1.0, 4.0, 16.0, 64.0),
    "gamma_factor": (0.25, 0.5, 1.0, 2.0, 4.0),
}
MOST_TESTS = 5000


def score(model: Any, data: Data) -> tuple[float, float]:
    """Accuracy in percent, and microseconds a pixel."""
    step = -(-len(data.X_test) // MOST_TESTS) if len(data.X_test) > 2 * MOST_TESTS else 1
    model.fit(data.X, data.y).predict(data.X_test[:100])
    start = time.perf_counter()
    accuracy = model.score(data.X_test[::step], data.y_test[::step])
    return 100 * accuracy, 1e6 * (time.perf_counter() - start) / len(data.X_test[::step])


def experiment(name: str, data: Data, panels: Any) -> str:
    """Draw one data set's row of panels, and return its row of the table."""
    overall = TunedSVC().fit(data.X, data.y).best_params_
    local = tune(KNNSVM(), data.X, data.y, grid=GRID)
    given = dict.fromkeys((KNNSVM, BKNNSVM, DAGLSVM), local)
    given[DLSVM] = local | {f"global_{key}": value for key, value in overall.items()}
    chosen = {"SVC": score(SVC(**overall), data), "KNN": score(KNN(**tune(KNN(), data.X, data.y)), data)}
    chosen |= {method.__name__: score(method(**parameters), data) for method, parameters in given.items()}

    for method, parameters in {KNN: {}, **given}.items():
        curves = zip(*(score(method(**parameters | {"n_neighbors": k}), data) for k in KS), strict=True)
        for axes, curve in zip(panels, curves, strict=False):
            axes.plot(KS, curve, marker=".", label=method.__name__)
    for axes, (method, (threshold, values)) in zip(panels[2:], THRESHOLDS.items(), strict=True):
        accuracies, times = zip(*(score(method(**given[method] | {threshold: v}), data) for v in values), strict=True)
        axes.plot(values, accuracies, "k.-")
        axes.set(xlabel=f"{method.__name__} {threshold}", xscale="log", ylabel="Accuracy (%), solid")
        time_axes = axes.twinx()
        time_axes.plot(values, times, ".--", color="grey")
        time_axes.set(ylabel="µs a pixel, dashed", ylim=0)
    for axes, value, label in zip(panels, chosen["SVC"], ("Accuracy (%)", "µs a pixel"), strict=False):
        axes.axhline(value, color="black", linestyle=":", label="SVC")
        axes.set(xlabel="k", ylabel=label, xscale="log", title=name)
    panels[1].set_yscale("log")
    cells = " | ".join(f"{accuracy:.2f}" for accuracy, _ in chosen.values())
    return f"| {name} | {local['n_neighbors']}, {local['C']:g}, {local['gamma_factor']:g} | {cells} |"


def main() -> None:
    figure = Figure((14, 2.7 * len(SETS)), layout="constrained")
    rows = figure.subplots(len(SETS), 4)
    print("| Data | k, C, gamma factor | SVC | KNN | KNNSVM | BKNNSVM | DAGLSVM | DLSVM |")
    for (name, load), panels in zip(SETS.items(), rows, strict=True):
        print(experiment(name, load(), panels), flush=True)
    rows[0, 0].legend(fontsize=7)
    figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "local-svms.png", dpi=80)


if __name__ == "__main__":
    main()
