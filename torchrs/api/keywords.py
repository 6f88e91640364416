"""What each shared keyword of the jobs means. It is written once here, and added to the docstring of each job."""

import inspect
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar

F = TypeVar("F", bound=Callable[..., Any])

MEANINGS = {
    # The scene
    "scene": "a path or a list of paths; a Sentinel-2 or Landsat product or a STAC item; a `Scene`; a NumPy array or a"
    " tensor of (bands, rows, cols); an xarray DataArray or Dataset; or an open rasterio dataset.",
    "bands": 'the bands to use: numbers from 1 through the files in order, names such as "B04", or roles such as "nir".'
    " By default all but transparency.",
    "bounds": "left, bottom, right and top of the part to use, in the scene's CRS.",
    "mask": "polygons to stay inside, or a raster or array that marks the pixels to keep; or a list, each of which"
    " applies. By default a raster marks what is neither 0 nor nodata.",
    "mask_band": "the band of a mask that has several. Without `mask`, it is a band of each scene or date itself.",
    "mask_values": "the values of a mask raster that mark a pixel.",
    "mask_bits": "the bits of a mask raster, from 0, any of which marks a pixel.",
    "invert_mask": "drop the pixels that the mask marks instead, as for clouds.",
    "keep_clouds": "leave out a product's own mask of clouds, cirrus and shadows.",
    "nodata": "the fill value of every band, beside any that the files declare. No other fill is then looked for.",
    "scale": "whether to apply the scale and offset in the files. By default they are applied, or with a model, treated"
    " as in its training scene.",
    "offset": "the offset to add after scaling, in place of the files'.",
    "resolution": "the pixel size to work at, in metres. By default that of the finest band.",
    "mosaic": "the images are neighbours, and not bands. Where they overlap, the first that is valid counts.",
    "series": "the images, or the bands of a single one, are dates. Gaps are filled by interpolation in time.",
    "composite": '"median" makes one clear image of such dates.',
    "any_names": "let a model take the bands in the order given, though their names differ from its own.",
    # Labels
    "labels": "polygons, points or a raster of class codes, in any CRS: a path, a GeoDataFrame or an array.",
    "field": "the attribute that holds the class, as a code or a name.",
    "layer": "the layer, in a vector file that has several.",
    "legend": "names and colours, as {code: name} or a CSV file with the columns code, name and optionally colour.",
    "per_class": "the most training pixels of a class; by default 1,000.",
    "also": "further scenes with the same bands, as pairs of a scene and its labels.",
    # The model
    "method": "a name that `--method` takes; or an unfitted classifier of torchrs or scikit-learn, which is not tuned."
    ' By default "auto", which chooses features, models and smoothing; but "svm" with `features` or its own `params`.',
    "params": 'parameters by name, which are then not tuned. Those of a step take its name first: "mrf.strength".',
    "features": 'the names of feature steps: "indices", "matched", "texture", "morphology", "pretrained", "pca" or'
    ' "select".',
    "index": 'spectral indices of your own, as {"NAME": "FORMULA"} or "NAME=FORMULA". A formula is arithmetic on roles'
    " such as nir, names such as B04, or band numbers such as b4.",
    "folds": "the folds of the validation; 0 skips it.",
    "smooth": '"mrf", "majority" or "none". By default the method "auto" chooses, and the others do not smooth.',
    # Outputs
    "output": "the GeoTIFF to write, or a .gpkg, .geojson, .fgb or .shp file for polygons. Without it the map is"
    " returned instead, as the kind of object that the scene is.",
    "overwrite": "replace outputs that exist. An input is never replaced.",
    "proba": "a GeoTIFF for every class's probability or membership.",
    "confidence": "a GeoTIFF for the probability of the class that the map has.",
    "alpha": "the alpha-cut that brackets a fuzzy method's areas; by default 0.25.",
    "min_area": 'the smallest patch, with its unit: "0.5ha", "500m2" or "9px". Smaller ones join their neighbours.',
    "connectivity": "4, the default, if the pixels of a patch must share an edge, or 8 if a corner is enough. 8 keeps"
    " thin diagonal lines, whose polygons are then smaller than `min_area`.",
    "simplify": 'how far outlines may move to lose their steps: metres, or pixels as "2px". Shared edges stay shared.',
    "creation_options": "GDAL's creation options for the GeoTIFFs.",
    "cog": "write Cloud Optimised GeoTIFFs, with overviews.",
    "report": "an HTML page to write, which shows the result.",
    "rgb": "the three bands that the report shows, as in `bands`.",
    "command": "the words of the command, which the map's tags and the report keep, without any folders.",
    # The run
    "tile_size": "the side of a tile in pixels; by default it follows from `memory`.",
    "resume": "take up an interrupted run.",
    "scheduler": "the address or `Client` of a Dask cluster whose workers can read the scene's files.",
    "device": '"auto", "cpu", "cuda" or "cuda:N". Jobs that write tiles take several, as "cuda:0,cuda:1".',
    "seed": "the same seed gives the same result. By default it is 0, and a classifier that is given keeps its own.",
    "threads": "CPU threads; by default the cores that the process may use, or PyTorch's setting if that is lower.",
    "memory": 'the host memory to plan for, as bytes or as "4GB"; by default 2 GB.',
}


def documented(**own: str) -> Callable[[F], F]:
    """Add each parameter of a job to its docstring. `own` are the meanings that are particular to that job."""

    def document(job: F) -> F:
        meanings = MEANINGS | own
        entries = [f"{name}: {meanings[name]}" for name in inspect.signature(job).parameters]
        lines = [textwrap.fill(entry, 116, initial_indent=" " * 4, subsequent_indent=" " * 8) for entry in entries]
        job.__doc__ = "\n".join([inspect.cleandoc(job.__doc__ or ""), "", "Args:", *lines])
        return job

    return document
