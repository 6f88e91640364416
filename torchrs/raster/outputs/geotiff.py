"""Writing GeoTIFFs tile by tile. A file gets its name only after it has been read back whole."""

import logging
import shutil
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from xml.etree import ElementTree

import numpy as np
import rasterio.shutil
from rasterio.enums import Compression, Resampling

from torchrs.core.budget import host_budget
from torchrs.core.errors import TorchrsError
from torchrs.core.files import PathLike, flush_to_disk, hidden_beside, replacing
from torchrs.core.threads import thread_count
from torchrs.raster.datasets import Dataset, explained, ignoring, open_raster, opens_as_raster
from torchrs.raster.gdal import codec_threads, reserved_cache
from torchrs.raster.grid import Grid, Tile
from torchrs.raster.legend import Legend, colour_bytes, xml_text
from torchrs.raster.maps import CodeRaster
from torchrs.raster.outputs.base import Layers, Output

BLOCK = 256
# What GDAL keeps beside a raster.
SIDECARS = (".aux.xml", ".ovr", ".msk")
_CACHE_BYTES = 16 << 20
# A map with more pixels than this gets overviews. One of half the size would cost three times as much as all the
# others, and a viewer that needs it shows few enough pixels to read them from the map itself.
_MOST_WITHOUT_OVERVIEWS = 4096**2
_FIRST_OVERVIEW = 4


def map_type(codes: Sequence[int]) -> tuple[str, int]:
    """The smallest dtype that holds the codes, and a nodata value that is none of them."""
    for dtype in ("uint8", "uint16", "int16", "int32"):
        limits = np.iinfo(dtype)
        nodata = limits.max if 0 in codes else 0
        if limits.min <= min(codes) and max(codes) <= limits.max and nodata not in codes:
            return dtype, nodata
    raise TorchrsError("Class codes must fit in 32 bits.")


def map_type_like(raster: CodeRaster, codes: Sequence[int]) -> tuple[str, int]:
    """The dtype and nodata value of a map that exists, if they are integers that suit the codes; else `map_type`."""
    dtype, nodata = raster.file.dtypes[0], raster.nodata
    if dtype not in ("uint8", "int8", "uint16", "int16", "uint32", "int32") or nodata is None or nodata in codes:
        return map_type(codes)
    limits = np.iinfo(dtype)
    fits = all(limits.min <= value <= limits.max for value in (nodata, *codes))
    return (dtype, int(nodata)) if fits and nodata == int(nodata) else map_type(codes)


def is_geotiff_name(path: PathLike) -> bool:
    return Path(path).suffix.lower() in (".tif", ".tiff", ".gtif", ".gtiff")


def check_geotiff_names(*paths: PathLike | None) -> None:
    for path in paths:
        if path is not None and not is_geotiff_name(path):
            raise TorchrsError(f"Rasters are written as GeoTIFF, so {path} should end in .tif.")


@dataclass(frozen=True)
class GeoTiffOptions:
    """How GeoTIFFs are written. Creating it checks the creation options."""

    creation: Mapping[str, Any] = field(default_factory=dict)  # GDAL's; with `cog`, those of its COG driver
    cog: bool = False
    overwrite: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)  # kept in a map, beside its legend

    def __post_init__(self) -> None:
        object.__setattr__(self, "creation", {name.lower(): value for name, value in self.creation.items()})
        compression = self.creation.get("compress", "none")
        if str(compression).upper() not in [method.value for method in Compression]:
            raise TorchrsError(f"GDAL has no compression {compression}. Try deflate, lzw, zstd or none.")
        if self.creation:
            _check_creation_options("COG" if self.cog else "GTiff", self.creation)


def _check_creation_options(driver: str, options: Mapping[str, Any]) -> None:
    """GDAL only logs an option that it does not know, and goes on without it."""
    complaints: list[str] = []

    def note(record: logging.LogRecord) -> bool:
        complaints.append(record.getMessage())
        return False

    profile = {"driver": "GTiff", "height": 1, "width": 1, "count": 1, "dtype": "uint8"}
    gdal_log = logging.getLogger("rasterio._env")
    with ignoring(), rasterio.MemoryFile() as source, rasterio.MemoryFile() as target:
        source.open(**profile).close()
        gdal_log.addFilter(note)
        try:
            with rasterio.Env(), explained("use the creation options"):
                rasterio.shutil.copy(source.name, target.name, driver=driver, **options)
        except TorchrsError:
            # An option may be wrong for this sample's type and right for the output's.
            pass
        finally:
            gdal_log.removeFilter(note)
    for complaint in complaints:
        if "creation option" in complaint:
            _, _, cause = complaint.partition(" in ")
            raise TorchrsError(f"Check --co: {cause or complaint}.")


class GeoTiff(Output):
    """A float32 band for each name, with NaN as nodata; or with a legend, a map of its codes.

    A map's dtype and nodata value are those of `map_type`, unless `storage` gives them. A large map gets overviews.

    An uncompressed file has a fixed place for every block. So it is written in the run's resume folder, where it
    stays readable if the run is killed, and the journal needs no second copy of it.
    """

    path: PathLike

    def __init__(
        self,
        path: PathLike,
        layer: str,
        grid: Grid,
        names: Sequence[str],
        legend: Legend | None = None,
        options: GeoTiffOptions | None = None,
        storage: tuple[str, int] | None = None,
    ) -> None:
        check_geotiff_names(path)
        self.path = path
        self.layers = (layer,)
        self._grid = grid
        self._names = tuple(names)
        self._legend = legend
        self._options = options or GeoTiffOptions()
        self._nodata: float
        if legend:
            self._dtype, self._nodata = storage or map_type(legend.codes)
        else:
            self._dtype, self._nodata = "float32", np.nan
        self._profile = self._make_profile()
        self.is_resumable = str(self._profile["compress"]).lower() == "none"
        self._checksums: dict[Tile, int] = {}

    def __repr__(self) -> str:
        return repr((self.layers, self._names, self._legend, self._options.creation, self._options.cog))

    def _make_profile(self) -> dict[str, Any]:
        grid = self._grid
        profile = {"tiled": True, "blockxsize": BLOCK, "blockysize": BLOCK, "bigtiff": "if_safer", "interleave": "band"}
        # Deflate takes several times as long as the rest of a run to shrink floats by a tenth to a third.
        profile |= {"compress": "deflate" if self._legend else "none", "zlevel": 1}
        if not self._options.cog:
            profile |= self._options.creation
        if grid.georeferenced:
            profile |= {"transform": grid.transform, "crs": grid.crs}
        shape = {"height": grid.rows, "width": grid.cols, "count": len(self._names), "dtype": self._dtype}
        return profile | grid.unrectified | shape | {"driver": "GTiff"}

    @contextmanager
    def open(self, tile_size: int) -> Iterator[Self]:
        with ExitStack() as stack:
            self._partial = stack.enter_context(replacing(self.path, self._options.overwrite, SIDECARS))
            stack.enter_context(reserved_cache(self._cache_bytes(tile_size)))
            with explained(f"write {self.path}"), codec_threads(thread_count()):
                if self.is_resumable:
                    self._file = hidden_beside(self.path, "resume") / "raster" / self._partial.name
                    self._dataset = self._reopened()
                else:
                    self._file = self._partial
                    self._dataset = open_raster(self._file, "w", nodata=self._nodata, **self._profile)
                    self._describe(self._dataset)
            stack.callback(self._dataset.close)
            yield self
            if self._file != self._partial:
                for file in list(self._file.parent.iterdir()):
                    file.rename(self._partial.with_name(file.name))
            if self._legend:
                _write_category_names(self._partial, self._legend)

    def _cache_bytes(self, tile_size: int) -> int:
        """Blocks that tiles fill only in part wait in GDAL's cache for the next row of tiles."""
        is_aligned = tile_size % BLOCK == 0 and not self._options.creation
        row_bytes = self._grid.cols * len(self._names) * np.dtype(self._dtype).itemsize
        waiting = 0 if is_aligned else (tile_size + 2 * BLOCK) * row_bytes
        return min(_CACHE_BYTES + waiting, host_budget(256 << 20))

    def _reopened(self) -> Dataset:
        """The file that an interrupted run left, or else a new one, open for update."""
        folder = self._file.parent
        if not opens_as_raster(self._file):
            # The folder may be there without the file, if a run was stopped while its outputs got their names.
            shutil.rmtree(folder, ignore_errors=True)
            draft = folder.with_name("draft")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir(parents=True)
            # Without a nodata value, GDAL makes room for the blocks and does not write them.
            open_raster(draft / self._file.name, "w", **self._profile).close()
            with open_raster(draft / self._file.name, "r+") as dataset:
                dataset.nodata = self._nodata
                self._describe(dataset)
            draft.rename(folder)
        return open_raster(self._file, "r+")

    def _describe(self, dataset: Dataset) -> None:
        dataset.descriptions = self._names
        if self._legend:
            store_legend(dataset, self._legend)
            dataset.update_tags(**self._options.tags)

    def write(self, tile: Tile, layers: Layers) -> int:
        values = np.ascontiguousarray(layers[self.layers[0]], self._dtype)
        with explained(f"write {self.path}"):
            self._dataset.write(values, window=tile.window)
        self._checksums[tile] = zlib.crc32(values.data)
        return self._checksums[tile]

    def holds(self, tile: Tile, checksum: int) -> bool:
        self._checksums[tile] = checksum
        return _is_as_written(self._dataset, {tile: checksum})

    def finish(self) -> None:
        with explained(f"write {self.path}"), codec_threads(thread_count()):
            if self._legend and not self._options.cog and self._grid.extent.pixels > _MOST_WITHOUT_OVERVIEWS:
                self._add_overviews()
            self._dataset.close()
            self._verify()
            if self._options.cog:
                self._optimise()
                self._verify()
        # This can take minutes. Until every output is through it, an interrupted run loses nothing.
        flush_to_disk(self._file)

    def _add_overviews(self) -> None:
        """Nearest neighbour invents no code and keeps the classes' shares, at a fraction of the cost of the mode."""
        factors = [_FIRST_OVERVIEW]
        while max(self._grid.extent.shape) > factors[-1] * 2 * BLOCK:
            factors.append(2 * factors[-1])
        self._dataset.build_overviews(factors, Resampling.nearest)

    def _optimise(self) -> None:
        """Copy the file into a Cloud Optimised one. Writing that directly would hold all of it in memory."""
        plain = self._partial.with_name(f"{self._partial.name}.plain")
        plain.mkdir()
        if self._file == self._partial:
            for file in self._partial.parent.iterdir():
                if file != plain:
                    file.rename(plain / file.name)
            self._file = plain / self._file.name
        options = {"compress": "deflate", "bigtiff": "if_safer", "blocksize": 2 * BLOCK}
        options["resampling"] = "mode" if self._legend else "average"
        options |= self._options.creation
        with reserved_cache(host_budget(256 << 20)):
            rasterio.shutil.copy(self._file, self._partial, driver="COG", **options)
        self._file = self._partial
        shutil.rmtree(plain)

    def _verify(self) -> None:
        """GDAL can close a file without an error though the disk was full."""
        try:
            with open_raster(self._file) as dataset:
                is_whole = _is_as_written(dataset, self._checksums)
                levels = len(dataset.overviews(1)) if self._legend else 0
            for level in range(levels):
                with open_raster(self._file, overview_level=level) as overview, explained("read it"):
                    overview.checksum(1)
        except TorchrsError:
            is_whole = False
        if not is_whole:
            raise TorchrsError(f"{self.path} did not read back as written. Is the disk full, or a --co option lossy?")


def _is_as_written(dataset: Dataset, checksums: Mapping[Tile, int]) -> bool:
    try:
        with explained("read it"):
            return all(zlib.crc32(dataset.read(window=tile.window)) == crc for tile, crc in checksums.items())
    except TorchrsError:
        return False


def write_geotiff(
    path: PathLike, values: np.ndarray, grid: Grid, legend: Legend | None = None, overwrite: bool = False
) -> None:
    """Write (bands, rows, cols) that are already in memory."""
    options = GeoTiffOptions({"compress": "deflate"}, overwrite=overwrite)
    with GeoTiff(path, "values", grid, [""] * len(values), legend, options).open(BLOCK) as output:
        output.write(grid.extent, {"values": values})
        output.finish()


def store_legend(dataset: Dataset, legend: Legend) -> None:
    dataset.update_tags(**legend.to_tags())
    dataset.update_tags(1, **{f"CLASS_{code}": name for code, name in legend.names_by_code.items()})
    if dataset.dtypes[0] in ("uint8", "uint16"):
        palette = {int(dataset.nodata): (0, 0, 0, 0)}
        for code, colour in zip(legend.codes, legend.colours, strict=True):
            red, green, blue = colour_bytes(colour)
            palette[code] = (red, green, blue, 255)
        dataset.write_colormap(1, palette)


def _write_category_names(raster: Path, legend: Legend) -> None:
    """GeoTIFF has no place for category names. GDAL and QGIS read them from a sidecar, as a list by code."""
    if not 0 <= legend.codes[0] <= legend.codes[-1] <= np.iinfo("uint16").max:
        return
    sidecar = raster.with_name(raster.name + ".aux.xml")
    names = {code: name or str(code) for code, name in zip(legend.codes, legend.names, strict=True)}
    # GDAL has already started the sidecar if the CRS does not fit in a GeoTIFF.
    root = ElementTree.parse(sidecar).getroot() if sidecar.exists() else ElementTree.Element("PAMDataset")
    band = ElementTree.SubElement(root, "PAMRasterBand", band="1")
    categories = ElementTree.SubElement(band, "CategoryNames")
    for code in range(legend.codes[-1] + 1):
        ElementTree.SubElement(categories, "Category").text = xml_text(names.get(code, ""))
    ElementTree.ElementTree(root).write(sidecar, encoding="utf-8")
