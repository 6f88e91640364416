from typing import Any

import click

import torchrs
from torchrs.cli import options, printing


@click.command()
@options.combine(options.scene, options.labels(per_scene=True), options.also)
@click.option(
    "--method", "methods", multiple=True, metavar="NAME[+STEP...]",
    help="A method, with any feature steps or smoother of its own: svm+texture, svm+mrf. Repeatable. A random"
    " forest, rf, always runs.",
)  # fmt: skip
@click.option("--folds", type=int, default=5, show_default=True, help="Folds of the cross-validation.")
@options.combine(options.params, options.features, options.smooth, options.run)
def compare(scene: Any, as_json: bool, **settings: Any) -> None:
    """Compare methods on the same held-out polygons or blocks."""
    contenders = options.call(torchrs.compare, scene, **settings)
    printing.show([row._asdict() for row in contenders], as_json, _print)


def _print(contenders: list[printing.Summary]) -> None:
    is_drawn = contenders[0]["edge_accuracy"] is not None
    parts = {"Inside": "inside_accuracy", "At edges": "edge_accuracy"} if is_drawn else {}
    rows = (
        [
            row["method"], f"{row['accuracy']:.1%}", "{:.0%} to {:.0%}".format(*row["accuracy_interval"]),
            *(f"{row[key]:.1%}" for key in parts.values()), f"{row['kappa']:.3f}", f"{row['macro_f1']:.1%}",
            f"{row['fit_seconds']:.2f} s", f"{row['scene_seconds']:.2f} s", _standing(row),
        ]
        for row in contenders
    )  # fmt: skip
    printing.table(
        ["Method", "Accuracy", "95% interval", *parts, "Kappa", "Macro F1", "Fit", "Scene", "Against the first"], rows
    )
    if len(contenders) > 1:
        click.echo(_verdict(contenders))
    if is_drawn:
        click.echo(
            "The labels lie inside regions, which flatters spatial features and smoothing. So a quarter of each"
            " accuracy is measured at edges, made by shuffling the ground around the held-out samples."
        )


def _standing(row: printing.Summary) -> str:
    if row["p_value"] is None:
        return "-"
    return f"worse, p = {row['p_value']:.1g}" if row["clearly_worse"] else "too close to tell"


def _verdict(contenders: list[printing.Summary]) -> str:
    first, *others = contenders
    rivals = [row["method"] for row in others if not row["clearly_worse"]]
    if not rivals:
        return f"On these labels, {first['method']} is clearly the best."
    return f"{first['method']} comes first, but these labels cannot tell it from {', '.join(rivals)}."
