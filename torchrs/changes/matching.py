"""One set of classes for two maps."""

import logging
from collections.abc import Collection
from itertools import count

from torchrs.accuracy.matching import Pairs, Side, match_classes
from torchrs.core.errors import TorchrsError
from torchrs.raster.legend import Legend
from torchrs.raster.maps import CodeRaster

log = logging.getLogger("torchrs")


def shared_classes(before: CodeRaster, after: CodeRaster, pairs: Pairs, given: Legend) -> tuple[Legend, dict[int, int]]:
    """The classes of both maps under the first one's codes, and that code for each of the second's.

    `pairs` counts the pixels of each pair of codes, before and after.
    """
    earlier = {code for code, _ in pairs}
    later = {code for _, code in pairs}
    first, second = _named(before.described(), after.described(), given)
    first = _restricted(first, earlier)
    second = _restricted(second, later)
    if _folded_names(first).keys() & _folded_names(second).keys():
        recoding = _by_name(first, second)
        _point_out_strangers(Side(str(before), first), Side(str(after), second), recoding)
    else:
        as_reference = Pairs({(new, old): pixels for (old, new), pixels in pairs.items()})
        recoding = match_classes(as_reference, Side(str(before), first), Side(str(after), second), [])
        if first.names_by_code and second.names_by_code:
            log.warning(f"{before} and {after} share no class name, so their classes are matched by code.")

    recoding = {code: recoding.get(code, code) for code in later}
    names = {recoding[code]: second.names_by_code.get(code, "") for code in later}
    colours = {
        recoding[code]: colour for code, colour in zip(second.codes, second.colours, strict=True) if code in later
    }
    return Legend.of(names, colours).updated(first).only(earlier | names.keys()), recoding


def _named(first: Legend, second: Legend, given: Legend) -> tuple[Legend, Legend]:
    """The user's legend names a map that has no names. If both have, it replaces them."""
    if not (given.codes and first.names_by_code and second.names_by_code):
        return first.named_by(given), second.named_by(given)
    if clash := first.contradiction(second):
        raise TorchrsError(f"`legend` cannot rename both maps by code, because they differ: {clash}.")
    return first.updated(given), second.updated(given)


def _restricted(legend: Legend, codes: Collection[int]) -> Legend:
    """The classes that occur or have a name. A palette has a colour for every value."""
    names = dict.fromkeys(codes, "") | legend.names_by_code
    return Legend.of(names, dict(zip(legend.codes, legend.colours, strict=True)), legend.numbered)


def _folded_names(legend: Legend) -> dict[str, int]:
    """The lowest code of each name."""
    return {name.casefold(): code for code, name in reversed(legend.names_by_code.items())}


def _by_name(first: Legend, second: Legend) -> dict[int, int]:
    """The first map's code for each of the second's. A class that is new keeps its own code if that is free."""
    codes = _folded_names(first)
    old_names = first.names_by_code
    new_names = second.names_by_code
    is_numbered_alike = not (first.contradiction(second) or first.numbered or second.numbered)
    spare = count(max(first.codes + second.codes) + 1)
    recoding = {}
    for code in second.codes:
        old = old_names.get(code, "").casefold()
        new = new_names.get(code, "").casefold()
        if new in codes and new != old:
            recoding[code] = codes[new]
        elif code not in first.codes or (new and new == old) or (is_numbered_alike and not (old and new)):
            recoding[code] = code
        else:
            recoding[code] = next(spare)
    return recoding


def _point_out_strangers(first: Side, second: Side, recoding: dict[int, int]) -> None:
    """A class with two names, or one that a map was never taught, would pass for change."""
    if any(code != new and new in first.legend.codes for code, new in recoding.items()):
        log.info("The maps number their classes differently, so they are matched by name.")
    only_first = set(first.legend.codes) - set(recoding.values())
    only_second = {code for code, new in recoding.items() if new not in first.legend.codes}
    for side, codes in ((first, only_first), (second, only_second)):
        if codes:
            log.warning(f"Only {side.name} has {side.listing(codes)}, all of which counts as change.")
