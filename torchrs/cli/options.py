"""Arguments and options that commands share. Their names are the keywords of the Python calls."""

import ast
import glob
import math
import re
import sys
from collections.abc import Callable
from typing import Any, TypeVar

import click

from torchrs.core.progress import show_progress
from torchrs.model.registry import AUTOMATIC, FEATURES, FOREST, METHODS, NO_SMOOTHER, SMOOTHERS

T = TypeVar("T")
Decorator = Callable[[Any], Any]


def combine(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


def repeatable(*names: str, metavar: str, help: str) -> Decorator:
    """An option whose values make a list."""
    return click.option(*names, multiple=True, metavar=metavar, callback=lambda _, __, texts: list(texts), help=help)


def _pairs(texts: tuple[str, ...], spelling: Callable[[str], str] = str) -> dict[str, str]:
    """The values by name. Two names of the same `spelling` are refused."""
    pairs: dict[str, str] = {}
    for text in texts:
        if not re.match(r"[^=]+=.", text):
            raise click.BadParameter(f"write {text!r} as NAME=VALUE.")
        name, value = (part.strip() for part in text.split("=", 1))
        if spelling(name) in map(spelling, pairs):
            raise click.BadParameter(f"{name} is given twice. Give it once.")
        pairs[name] = value
    return pairs


def _value(text: str) -> Any:
    """A Python literal such as 10, 1e-3, None or [3, 5]; anything else is a word."""
    if text.lower() in ("true", "false", "none"):
        text = text.capitalize()
    try:
        return ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return text


def _range(text: str) -> list[int] | None:
    """The numbers of 4, 1..5 or 5-1; None for any other text."""
    match = re.fullmatch(r"\s*(-?\d{1,5})(?:(?:\.\.|-)(-?\d{1,5}))?\s*", text)
    if not match:
        return None
    first, last = int(match[1]), int(match[2] or match[1])
    return list(range(first, last + 1) if first <= last else range(first, last - 1, -1))


def _parts(texts: tuple[str, ...]) -> list[str]:
    return [part for text in texts for part in text.split(",")]


def _numbers(texts: tuple[str, ...]) -> list[int]:
    numbers: list[int] = []
    for part in _parts(texts):
        found = _range(part)
        if found is None:
            raise click.BadParameter(f"{part!r} is neither a whole number nor a range such as 1..5.")
        numbers += found
    return numbers


def _bands(texts: tuple[str, ...]) -> list[int | str]:
    """Numbers, and whatever else as names."""
    bands: list[int | str] = []
    for part in _parts(texts):
        bands += _range(part) or [part.strip()]
    return bands


def _bounds(text: str | None) -> tuple[float, ...] | None:
    if not text:
        return None
    try:
        numbers = tuple(float(part) for part in re.split(r"[,\s]+", text.strip("[] ")))
    except ValueError:
        numbers = ()
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise click.BadParameter('give four numbers, as "left bottom right top".')
    return numbers


selection = combine(
    click.option(
        "-b", "--bidx", "bands", multiple=True, metavar="BANDS", callback=lambda _, __, texts: _bands(texts),
        help="Bands to use, by number from 1 through the files, by name or by role: 1..5, B04,B08 or red,nir.",
    ),
    click.option(
        "--bounds", metavar="BOX", callback=lambda _, __, text: _bounds(text),
        help='Use only "left bottom right top", in the scene\'s CRS.',
    ),
    repeatable(
        "--mask", metavar="PATH",
        help="Use only pixels in these polygons, or where this raster is not 0. Repeatable.",
    ),
    click.option("--mask-band", type=int, metavar="N", help="The band of the mask; without --mask, of each image."),
    click.option(
        "--mask-values", multiple=True, metavar="VALUES", callback=lambda _, __, texts: _numbers(texts),
        help="The values of a mask raster that mark a pixel, as 3,8..10.",
    ),
    click.option(
        "--mask-bits", multiple=True, metavar="BITS", callback=lambda _, __, texts: _numbers(texts),
        help="The bits of a mask raster, from 0, any of which marks a pixel, as 1,3,4.",
    ),
    click.option("--invert-mask", is_flag=True, help="Drop the pixels that the mask marks instead, as for clouds."),
    click.option("--keep-clouds", is_flag=True, help="Leave out a product's own mask of clouds and shadows."),
    click.option("--nodata", type=float, metavar="V", help="The fill value of every band; nan looks for no fill."),
    click.option("--scale/--no-scale", default=None, help="Apply the files' scale and offset, or ignore them."),
    click.option("--offset", type=float, metavar="V", help="The offset to add after scaling, in place of the files'."),
    click.option("--resolution", type=float, metavar="M", help="The pixel size, in metres.  [default: the finest]"),
    click.option("--mosaic", is_flag=True, help="The images are neighbours, not bands."),
    click.option("--series", is_flag=True, help="The images, or the bands of a single one, are dates."),
    click.option("--composite", type=click.Choice(["median"]), help="Make one clear image of several dates."),
)  # fmt: skip
scene = combine(click.argument("scene", nargs=-1, required=True, metavar="IMAGE..."), selection)
any_names = click.option(
    "--any-names", is_flag=True, help="Take the bands as given, though the model names them otherwise."
)


def _label_name(option: str, meaning: str, per_scene: bool) -> Decorator:
    if not per_scene:
        return click.option(option, metavar="NAME", help=meaning)
    return click.option(
        option, multiple=True, metavar="NAME",
        callback=lambda _, __, names: names[0] if len(names) == 1 else list(names),
        help=f"{meaning} With --also, give it once for all or once for each scene.",
    )  # fmt: skip


legend = click.option("--legend", metavar="CSV", help="The classes, in the columns code, name and optionally colour.")


def _fields(per_scene: bool) -> Decorator:
    return combine(
        _label_name("--field", "The attribute that holds the class, as a code or a name.", per_scene),
        _label_name("--layer", "The layer, in a file that has several.", per_scene),
        legend,
    )


fields = _fields(per_scene=False)
device = click.option(
    "--device", default="auto", show_default=True, metavar="NAME",
    help="auto, cpu, cuda or cuda:N. Commands with --tile-size take several, as cuda:0,cuda:1.",
)  # fmt: skip
seed = click.option("--seed", type=int, metavar="N", help="The same seed gives the same result.  [default: 0]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the results as JSON.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace outputs that exist.")
limits = combine(
    click.option(
        "--threads", type=int, metavar="N", help="CPU threads.  [default: the cores that the process may use]"
    ),
    click.option("--memory", metavar="SIZE", help="Host memory to plan for.  [default: 2GB]"),
)
run = combine(device, seed, limits, as_json)
params = click.option(
    "-p", "--param", "params", multiple=True, metavar="NAME=VALUE",
    callback=lambda _, __, texts: {name: _value(text) for name, text in _pairs(texts).items()},
    help="A parameter, which is then not tuned. A step's takes its name first: mrf.strength=3. Repeatable.",
)  # fmt: skip
features = combine(
    click.option(
        "--features", multiple=True, type=click.Choice(list(FEATURES)), help="A feature step to apply. Repeatable."
    ),
    click.option(
        "--index", multiple=True, metavar="NAME=FORMULA", callback=lambda _, __, texts: _pairs(texts) or None,
        help='An index of your own to add as a feature, as "ndvi=(nir-red)/(nir+red)". Repeatable.',
    ),
)  # fmt: skip
geotiff = combine(
    click.option(
        "--co", "creation_options", multiple=True, metavar="NAME=VALUE",
        callback=lambda _, __, texts: _pairs(texts, str.upper), help="A GeoTIFF creation option. Repeatable.",
    ),
    click.option("--cog", is_flag=True, help="Write Cloud Optimised GeoTIFFs."),
)  # fmt: skip
tiled_output = combine(
    click.option("--tile-size", type=int, metavar="N", help="Pixels a side.  [default: what suits --memory]"),
    geotiff,
    click.option("--resume", is_flag=True, help="Take up an interrupted run."),
    click.option("--scheduler", metavar="ADDRESS", help="Spread the tiles over this Dask cluster."),
)  # fmt: skip
rgb = click.option(
    "--rgb", multiple=True, metavar="R,G,B", callback=lambda _, __, texts: _bands(texts),
    help="The three bands that a report shows, by number, name or role.",
)  # fmt: skip
report = combine(click.option("--report", metavar="HTML", help="Also write a page that shows the result."), rgb)
smooth = click.option(
    "--smooth", type=click.Choice([*SMOOTHERS, NO_SMOOTHER]),
    help="Smooth the map by its neighbours.  [default: the model's own; only auto chooses one]",
)  # fmt: skip
simplify = click.option(
    "--simplify", metavar="M", help="Straighten the polygons' outlines by up to so many metres, or pixels as 2px."
)


connectivity = click.option(
    "--connectivity", type=click.Choice([4, 8]),
    help="With 8, pixels that touch at a corner are one patch, which keeps thin diagonal lines.  [default: 4]",
)  # fmt: skip


def min_area(required: bool = False) -> Decorator:
    area = click.option(
        "--min-area", required=required, metavar="AREA",
        help="Merge smaller patches into their neighbours, as 0.5ha, 500m2 or 9px.",
    )  # fmt: skip
    return combine(area, connectivity)


mapping = combine(
    smooth,
    min_area(),
    simplify,
    report,
    click.option("--proba", metavar="TIF", help="Also write each class's probability or membership."),
    click.option("--confidence", metavar="TIF", help="Also write the probability of the class that the map has."),
    click.option("--alpha", type=float, help="The alpha-cut that brackets a fuzzy method's areas.  [default: 0.25]"),
    tiled_output,
)


def output(kind: str, meaning: str = "The file to write.") -> Decorator:
    return combine(click.option("-o", "--output", required=True, metavar=kind, help=meaning), overwrite)


map_output = output("MAP", "A .tif, or for polygons a .gpkg, .geojson, .fgb or .shp file.")
points_output = output("POINTS", "A .gpkg, .geojson or .csv file.")


def per_class(default: int = 1000) -> Decorator:
    meaning = f"The most training pixels a class.  [default: {default}]"
    return click.option("--per-class", type=int, metavar="N", help=meaning)


def labels(required: bool = True, per_scene: bool = False, pixels_per_class: int = 1000) -> Decorator:
    return combine(
        click.option("--labels", required=required, metavar="PATH", help="Polygons, points or a raster of classes."),
        _fields(per_scene),
        per_class(pixels_per_class),
    )


_also = click.option(
    "--also", nargs=2, multiple=True, metavar="IMAGES LABELS",
    callback=lambda _, __, pairs: [(sorted(glob.glob(images)) or images, labels) for images, labels in pairs],
    help='Another scene to train on, as a file, a product or a quoted pattern such as "B*.tif", and its labels. It is'
    " read with the same options, but for --mask. Repeatable.",
)  # fmt: skip
also = combine(_also, any_names)
training = combine(
    labels(per_scene=True),
    also,
    click.option(
        "--method", type=click.Choice([AUTOMATIC, *METHODS, FOREST]), metavar="NAME",
        help=f"{AUTOMATIC}, which chooses features, models and smoothing; one of {', '.join(METHODS)}; or {FOREST},"
        f" scikit-learn's random forest.  [default: {AUTOMATIC}, or svm with --features or an SVM's -p]",
    ),
    params,
    features,
    click.option("--folds", type=int, default=5, show_default=True, help="Validation folds; 0 skips validation."),
)  # fmt: skip


def command_line() -> list[str]:
    """The words of the command that is running."""
    return click.get_current_context().meta["words"]


def refuse_two_formats(as_json: bool, as_csv: bool) -> None:
    if as_json and as_csv:
        raise click.UsageError("Choose one of --json and --csv.")


def given(settings: dict[str, Any]) -> dict[str, Any]:
    """The options that were set. The others are left out, so that a job's own defaults apply."""
    return {name: value for name, value in settings.items() if value is not None and value != []}


def call(job: Callable[..., T], *arguments: Any, **settings: Any) -> T:
    """Run a job with progress bars."""
    with show_progress(sys.stderr.isatty()):
        return job(*arguments, **given(settings))
