"""The codes, names and colours of a from-to map."""

import colorsys
from collections.abc import Iterable
from typing import Any

from torchrs.raster.legend import Legend, colour_bytes, colour_text

# With larger codes, those of the transitions would not fit in the 16 bits that a palette allows.
_LARGEST_PLAIN_CODE = 99
# Unchanged ground keeps this share of its class's colour, on this grey.
_TINT = 0.2
_GREY = 0.93
# The shades of the transitions into one class, and the turn of hue that goes with them.
_DARKEST = 0.2
_LIGHTEST = 0.62
_HUE_SPAN = 0.07
_LEAST_SATURATION = 0.75
# A colour with less saturation than this has no hue to speak of.
_GREYISH = 0.08


class Transitions:
    """A transition's code is the digits of its first class and then of its second: 12 is from 1 to 2.

    If any code is negative or above 99, each class's place in the legend, from 1, stands in for its code.
    """

    def __init__(self, classes: Legend) -> None:
        self.classes = classes
        codes = classes.codes
        are_plain = codes[0] >= 0 and codes[-1] <= _LARGEST_PLAIN_CODE
        self._digits = {code: code if are_plain else place for place, code in enumerate(codes, 1)}
        self._codes = {digits: code for code, digits in self._digits.items()}
        self._base = 10 ** len(str(max(self._codes)))
        self._titles = {code: name or str(code) for code, name in zip(codes, classes.names, strict=True)}
        self._colours = dict(zip(codes, classes.colours, strict=True))

    def code(self, before: int, after: int) -> int:
        return self._digits[before] * self._base + self._digits[after]

    def ends(self, code: int) -> tuple[int, int]:
        """The class before and the class after."""
        before, after = divmod(code, self._base)
        return self._codes[before], self._codes[after]

    def undone(self, codes: Any) -> Any:
        """For a code or an array of them, the code of ground that kept the first class."""
        return codes // self._base * (self._base + 1)

    def name(self, code: int) -> str:
        before, after = self.ends(code)
        if before == after:
            return f"{self._titles[before]} unchanged"
        return f"{self._titles[before]} to {self._titles[after]}"

    def legend(self, codes: Iterable[int]) -> Legend:
        names = {code: self.name(code) for code in codes}
        return Legend.of(names, {code: self._colour(*self.ends(code)) for code in names})

    def _colour(self, before: int, after: int) -> str:
        """Change has the strong hue of the new class, in a shade for the old one. The rest is pale."""
        channels = [channel / 255 for channel in colour_bytes(self._colours[after])]
        if before == after:
            return colour_text(_TINT * channel + (1 - _TINT) * _GREY for channel in channels)
        origins = [code for code in self.classes.codes if code != after]
        place = (origins.index(before) + 0.5) / len(origins)
        hue, _, saturation = colorsys.rgb_to_hls(*channels)
        if saturation > _GREYISH:
            saturation = max(saturation, _LEAST_SATURATION)
        lightness = _DARKEST + place * (_LIGHTEST - _DARKEST)
        return colour_text(colorsys.hls_to_rgb((hue + _HUE_SPAN * (place - 0.5)) % 1, lightness, saturation))
