"""The table of docs/choosing.md: `torchrs compare` with every method, on each labelled scene.

python -m papers.compare_methods
"""

import logging

from datasets import path

import torchrs
from torchrs.model.registry import METHODS, tags_of

SCENES = {
    "North Carolina": (
        [f"landsat7_nc/lsat7_2000_{band}0.tif" for band in range(1, 6)],
        "landsat7_nc/landsat96_polygons.shp",
        "id",
    ),
    "Sentinel-2 Amazon": (["sentinel2_amazon/sentinel2_l2a.tif"], "sentinel2_amazon/training_polygons.gpkg", "class"),
    "Dubai a": (["dubai/a.jpg"], "dubai/a_train.tif", None),
    "Indian Pines": (["indian_pines/indian_pines.tif"], "indian_pines/train_0.tif", None),
}
CONTENDERS = [
    "auto",
    *(name for name in METHODS if not tags_of(name).learns_from_positives),
    "svm+mrf",
    "svm+matched",
    "svm+texture+morphology",
    "rf",
]


def main() -> None:
    logging.getLogger("torchrs").setLevel(logging.ERROR)
    columns = []
    for images, labels, field in SCENES.values():
        rows = torchrs.compare([path(image) for image in images], path(labels), field, methods=CONTENDERS, folds=3)
        columns.append({row.method: row for row in rows})
    print(f"| Method | {' | '.join(SCENES)} | Fit (s) | Scene (s) |\n|---|{'--:|' * (len(SCENES) + 2)}")
    for name in CONTENDERS:
        accuracies = " | ".join(f"{100 * column[name].accuracy:.1f}" for column in columns)
        first = columns[0][name]
        print(f"| `{name}` | {accuracies} | {first.fit_seconds:.2f} | {first.scene_seconds:.2f} |")


if __name__ == "__main__":
    main()
