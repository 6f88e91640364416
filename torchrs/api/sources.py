"""The scenes and labels that a job learns from."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from typing import Any, NamedTuple

from torchrs.api.naming import messages_about
from torchrs.core.errors import TorchrsError, check_choice, refuse_unused
from torchrs.model.bands import TrainingBands
from torchrs.raster.legend import read_legend
from torchrs.raster.objects import Data, holds_shapes
from torchrs.raster.scenes.mosaic import scene_name
from torchrs.raster.scenes.opening import Image, open_scene
from torchrs.raster.scenes.options import SceneOptions
from torchrs.raster.scenes.products.downloads import each_product
from torchrs.raster.scenes.products.finding import read_product
from torchrs.raster.scenes.products.levels import warn_of_mixed_levels
from torchrs.raster.scenes.scene import Scene
from torchrs.samples.drawing import LabelOptions, draw_labelled
from torchrs.samples.likeness import warn_of_unlike_values
from torchrs.samples.samples import Samples

log = logging.getLogger("torchrs")

# Each is a scene and its labels, and optionally keywords that hold for those alone, such as {"field": "class"}.
Also = Sequence[tuple[Image, Data] | tuple[Image, Data, Mapping[str, Any]]]

_READING_KEYWORDS = [option.name for option in fields(SceneOptions)]
_LABEL_KEYWORDS = ["field", "layer", "per_class"]
_NO_MASK = {"mask": None, "mask_band": None, "mask_values": None, "mask_bits": None, "invert_mask": False}


class _Further(NamedTuple):
    name: str
    scene: Scene
    labels: LabelOptions


class TrainingData:
    """Samples, or a scene with its labels; and any further scenes. Creating it opens them, and reads no pixel.

    Attributes:
        scene: the first scene.
        files: everything that training reads, which no output may replace.
    """

    def __init__(self, source: Samples | Image, options: SceneOptions, labels: dict[str, Any], also: Also) -> None:
        self._samples = source if isinstance(source, Samples) else None
        _check_also(also)
        if not also:
            refuse_unused("without a model or a further scene whose bands must match", any_names=options.any_names)
        label_sources = [entry[1] for entry in also]
        if isinstance(source, Samples):
            unused = {"labels": labels["labels"]} if also else labels
            refuse_unused(
                "with samples, which are already drawn", **unused, **replace(options, any_names=False).given()
            )
            labellings = _labellings(labels, label_sources)
            self.scene = source.scene
            self.files = source.files
        else:
            if labels["labels"] is None:
                raise TorchrsError("Give either samples alone, or a scene and its labels.")
            self._labels, *labellings = _labellings(labels, [labels["labels"], *label_sources])
            self.scene = open_scene(source, options)
            self.files = self.scene.files + self._labels.files

        self._also: list[_Further] = []
        for number, ((image, _, *keywords), labelling) in enumerate(zip(also, labellings, strict=True), 2):
            own = keywords[0] if keywords else {}
            with _about(f"Scene {number}"):
                scene = _open_further(image, options, own, self.scene)
            name = f"{number} ({scene_name(scene)})"
            warn_of_mixed_levels([*self.scene.products[:1], *scene.products[:1]])
            if options.masks and "mask" not in own and not isinstance(image, Scene):
                log.warning(
                    f"The mask applies to the first scene only, not to scene {name}. Without --mask, --mask-band takes"
                    " each scene's mask from a band of its own."
                )
            labelling = replace(labelling, **{key: own[key] for key in _LABEL_KEYWORDS if key in own})
            self._also.append(_Further(name, scene, labelling))
            self.files += scene.files + labelling.files

    def draw(self, seed: int, halo: int) -> Samples:
        """The samples of all the scenes, with what lies within `halo` of them."""
        first = self._samples or draw_labelled(self.scene, self._labels, seed, halo, is_alone=not self._also)
        if not self._also:
            return first
        bands = TrainingBands.of(first.scene, first.X)
        given = read_legend(self._also[0].labels.legend)
        samples = first
        for name, scene, labels in self._also:
            with _about(f"Scene {name}"):
                labels = replace(labels, legend=given.updated(samples.legend))
                further = draw_labelled(bands.match(scene), labels, seed, halo, is_alone=False)
            warn_of_unlike_values(first, further, f"1 ({scene_name(first.scene)})", name)
            samples = samples.joined(further)
        # Each scene chose colours for its own classes, and together they may repeat one.
        blank = replace(samples.legend, colours=("",) * len(samples.legend.codes))
        return replace(samples, legend=blank.updated(given).only(blank.codes), files=self.files)


def _check_also(also: Also) -> None:
    for entry in also:
        if not isinstance(entry, tuple | list) or len(entry) not in (2, 3) or entry[1] is None:
            raise TorchrsError("`also` must be a list of pairs, each a scene and its labels.")
        for keywords in entry[2:]:
            if not isinstance(keywords, Mapping):
                raise TorchrsError('After a scene and its labels, `also` takes their keywords, as {"field": "class"}.')
            for name in keywords:
                check_choice("A keyword of a further scene", name, _LABEL_KEYWORDS + _READING_KEYWORDS)


@contextmanager
def _about(subject: str) -> Iterator[None]:
    """Name a scene in the block's messages and errors."""
    try:
        with messages_about(subject):
            yield
    except TorchrsError as error:
        raise TorchrsError(f"{subject}: {error}") from error


def _labellings(shared: dict[str, Any], sources: Sequence[Data]) -> list[LabelOptions]:
    """How the labels of each scene are read."""
    are_vectors = [holds_shapes(source) for source in sources] if len(sources) > 1 else [True] * len(sources)
    field_names = one_each("field", shared["field"], are_vectors)
    layers = one_each("layer", shared["layer"], are_vectors)
    return [
        LabelOptions(source, field, layer, shared["legend"], shared["per_class"])
        for source, field, layer in zip(sources, field_names, layers, strict=True)
    ]


def one_each(keyword: str, given: str | Sequence[str | None] | None, are_vectors: list[bool]) -> list[str | None]:
    """Each scene's field or layer, from one for all, one for each scene, or one for each file of vectors."""
    names = [given] if given is None or isinstance(given, str) else list(given)
    if not any(are_vectors):
        refuse_unused("with rasters of labels, whose values are the classes", **{keyword: given})
    if len(names) == 1:
        names *= len(are_vectors)
    if len(names) == len(are_vectors):
        names = [name for name, is_vector in zip(names, are_vectors, strict=True) if is_vector]
    if len(names) != sum(are_vectors):
        raise TorchrsError(
            f"`{keyword}` is given {len(given or ())} times for {len(are_vectors)} set(s) of labels. Give it once, or"
            " once for each."
        )
    remaining = iter(names)
    return [(next(remaining) or None) if is_vector else None for is_vector in are_vectors]


def _is_one_product(image: Image) -> bool:
    sources = each_product(image if isinstance(image, list | tuple) else [image])
    return len(sources) == 1 and read_product(sources[0]) is not None


def _open_further(image: Image, shared: SceneOptions, own: Mapping[str, Any], first: Scene) -> Scene:
    """A further scene, read as the first one is but for its own keywords. Mask files are the first scene's alone."""
    options = replace(shared, bounds=None)
    if isinstance(image, Scene):
        options = SceneOptions(bands=None if image.selected else shared.bands, any_names=shared.any_names)
    elif shared.masks or "mask" in own:
        options = replace(options, **_NO_MASK)  # type: ignore[arg-type]
    if options.composite is not None and _is_one_product(image):
        # A composite has the bands of one image, so one product can go with it.
        options = replace(options, composite=None)
    scene = open_scene(image, replace(options, **{key: own[key] for key in _READING_KEYWORDS if key in own}))
    if shared.bounds is None or "bounds" in own:
        return scene
    # The bounds are in the first scene's CRS.
    tile = scene.grid.cover(shared.bounds, first.grid.crs)
    if tile.is_empty:
        raise TorchrsError(f"The bounds {tuple(shared.bounds)} miss {scene_name(scene)} ({scene.grid.describe()}).")
    return replace(scene, grid=scene.grid.part(tile))
