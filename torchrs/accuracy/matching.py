"""Matching the classes of a reference with those of a map."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from torchrs.core.errors import TorchrsError
from torchrs.raster.legend import Legend

log = logging.getLogger("torchrs")

# How often each (reference, mapped) pair of codes occurs.
Pairs = Counter[tuple[int, int]]

# How masks write "yes".
MASK_VALUES = {1, 255, 65535}
_MOST_LISTED = 12
# A pairing of the classes is believable when this share of the samples agrees under it.
_GOOD_FIT = 0.5
# Classes with no more samples than this may coincide by chance.
_FEW_SAMPLES = 10


class Side(NamedTuple):
    """The map or the reference."""

    name: str
    legend: Legend

    def listing(self, codes: Collection[int]) -> str:
        """Its classes as it knows them: the numbers that torchrs gave to names would only mislead."""
        names = self.legend.names_by_code if self.legend.numbered else {}
        titles = [names.get(code) or self.legend.title(code) for code in sorted(codes)]
        return ", ".join(titles[:_MOST_LISTED]) + (", ..." if len(titles) > _MOST_LISTED else "")


def match_classes(pairs: Pairs, mapped: Side, reference: Side, other_codes: list[dict[int, int]]) -> dict[int, int]:
    """The map's code for each of the reference's that differs from it. Classes that cannot be matched are an error.

    `other_codes` are the reference's classes as each of its other fields numbers them.
    """
    truths = {truth for truth, _ in pairs}
    codes = {code for _, code in pairs} | set(mapped.legend.codes)
    both = (
        f"{mapped.name} has the classes {mapped.listing(codes)}, and {reference.name} has {reference.listing(truths)}"
    )

    recoding = _by_name(mapped.legend, reference.legend)
    has_bare_codes = bool(codes - mapped.legend.names_by_code.keys())
    is_one_side_text = mapped.legend.numbered or (reference.legend.numbered and has_bare_codes)
    if recoding is None and is_one_side_text and not mapped.legend.numbered:
        recoding = _by_other_field(codes, reference, other_codes)
    if recoding is None and is_one_side_text:
        if not _fits_best(pairs):
            raise TorchrsError(
                f"{both}. Nothing says which code is which name. Give --legend, a CSV file of codes and names."
            )
        named = mapped if mapped.legend.numbered else reference
        numbering = ", ".join(named.legend.title(code) for code in named.legend.codes)
        log.warning(f"The classes of {named.name} were text. The other's codes are taken to mean: {numbering}.")
    if recoding is None:
        # A legend of two classes may list the "yes" of the other mask.
        seen = {code for _, code in pairs} | (codes & {0})
        recoding = _as_masks(seen if len(seen) == len(mapped.legend.codes) == 2 else codes, truths)

    true_names = {recoding.get(code, code): name for code, name in reference.legend.names_by_code.items()}
    _check_numbering(recoded(pairs, recoding), codes, mapped.legend.names_by_code, true_names, both)
    return recoding


def _check_numbering(
    pairs: Pairs, codes: set[int], names: Mapping[int, str], true_names: Mapping[int, str], both: str
) -> None:
    """Refuse a figure that would only show that the two are numbered differently. `both` lists their classes."""
    truths = {truth for truth, _ in pairs}
    shared = [code for code in truths if code in names and code in true_names]
    if not any(names[code].casefold() == true_names[code].casefold() for code in shared):
        fault = _sign_of_other_numbering(pairs, codes, truths)
        if fault and truths != codes:
            raise TorchrsError(
                f"{both}, and {fault}. Give the same classes the same codes or names. If the codes are right, name"
                " them in --legend."
            )
    agreement = _agreement(pairs)
    if agreement == 0 or _is_far_below_best(pairs, 1 / 2):
        log.warning(
            f"{both}, but only {agreement:.1%} of the samples agree. Check that they number their classes alike."
        )
    elif truths - codes and codes - truths:
        log.warning(f"{both}. Check that they number their classes alike.")


def _sign_of_other_numbering(pairs: Pairs, codes: set[int], truths: set[int]) -> str:
    """What shows that equal codes do not mean equal classes, or "" if nothing does."""
    agreement = _agreement(pairs)
    if agreement == 0:
        return "no sample agrees"
    if len(truths - {0}) == 1 and len(codes - {0}) == 2 and (codes | truths) - {0} <= MASK_VALUES:
        return f"the map's {max(codes)} may be a nodata value that it does not declare"
    if _is_far_below_best(pairs, 1 / 5):
        return f"only {agreement:.1%} of the samples agree"
    true_counts: Counter[int] = Counter()
    mapped_counts: Counter[int] = Counter()
    for (truth, code), count in pairs.items():
        true_counts[truth] += count
        mapped_counts[code] += count
    for (truth, code), count in pairs.items():
        is_same_ground = 2 * count > max(true_counts[truth], mapped_counts[code], _FEW_SAMPLES)
        if truth not in codes and code not in truths and is_same_ground:
            return f"the map's {code} lies mostly on the reference's {truth}"
    return ""


def recoded(pairs: Pairs, recoding: Mapping[int, int]) -> Pairs:
    result: Pairs = Counter()
    for (truth, code), count in pairs.items():
        result[recoding.get(truth, truth), code] += count
    return result


def _by_name(mapped: Legend, reference: Legend) -> dict[int, int] | None:
    """New codes for the reference's classes, where its numbers cannot mean what the map's do."""
    codes = {name.casefold(): code for code, name in mapped.names_by_code.items()}
    names = {code: name.casefold() for code, name in reference.names_by_code.items()}
    if reference.contradiction(mapped):
        log.warning("The map and the reference give some class names different codes, so they are joined by name.")
    elif not (mapped.numbered and codes.keys() & set(names.values())):
        return None
    spare = max(mapped.codes + reference.codes) + 1
    return {code: codes.get(name, spare + at) for at, (code, name) in enumerate(names.items())}


def _by_other_field(codes: set[int], reference: Side, other_codes: list[dict[int, int]]) -> dict[int, int] | None:
    """The numbering that the reference itself gives its names, if it has just one, and that is of the map's codes."""
    fitting = [numbering for numbering in other_codes if set(numbering.values()) <= codes]
    if not fitting or any(numbering != fitting[0] for numbering in fitting):
        return None
    names = reference.legend.names_by_code
    numbering = ", ".join(f"{code} {names[own]}" for own, code in fitting[0].items())
    log.info(f"The map's codes are taken from another field of {reference.name} to mean: {numbering}.")
    return fitting[0]


def _agreement(pairs: Pairs) -> float:
    """The share of the samples that have equal codes."""
    return sum(count for (truth, code), count in pairs.items() if truth == code) / pairs.total()


def _best_agreement(pairs: Pairs) -> float:
    """The share of the samples that agree when the classes are paired in the best way."""
    from scipy.optimize import linear_sum_assignment

    codes = sorted({code for pair in pairs for code in pair})
    matrix = np.array([[pairs[truth, code] for code in codes] for truth in codes])
    return int(matrix[linear_sum_assignment(matrix, maximize=True)].sum()) / pairs.total()


def _fits_best(pairs: Pairs) -> bool:
    """Whether pairing equal codes fits well, and no other pairing fits better."""
    return _agreement(pairs) >= _GOOD_FIT and _agreement(pairs) == _best_agreement(pairs)


def _is_far_below_best(pairs: Pairs, fraction: float) -> bool:
    """Whether another pairing of the classes fits well, and equal codes reach less than a fraction of its agreement."""
    agreement = _agreement(pairs)
    # Most maps are thus spared the import of SciPy.
    if agreement >= fraction:
        return False
    best = _best_agreement(pairs)
    return best >= _GOOD_FIT and agreement < fraction * best


def _as_masks(codes: set[int], truths: set[int]) -> dict[int, int]:
    """Two masks may write "yes" differently, as 1 and 255."""
    mapped_yes, true_yes = codes - {0}, truths - {0}
    are_masks = 0 in codes and len(mapped_yes) == len(true_yes) == 1 and mapped_yes | true_yes <= MASK_VALUES
    if not are_masks or mapped_yes == true_yes:
        return {}
    log.info(f"Both are masks, so the reference's {min(true_yes)} is taken to be the map's {min(mapped_yes)}.")
    return {min(true_yes): min(mapped_yes)}
