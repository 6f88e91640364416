"""The values in a request, checked for their types."""

import json
import math
from typing import Any, TypeVar

from starlette.requests import Request

from torchrs.api.labelling import Tile, TorchrsError

T = TypeVar("T", int, float)
_LARGEST_WHOLE = 1 << 31


def numbers(request: Request, name: str, kind: type[T], count: int) -> list[T]:
    """So many numbers of the query, with commas between them."""
    problem = f"{name} must be {count} number(s) of the type {kind.__name__}."
    try:
        values = [kind(text) for text in request.query_params.get(name, "").split(",")]
    except ValueError:
        raise TorchrsError(problem) from None
    limit = _LARGEST_WHOLE if kind is int else math.inf
    if len(values) != count or not all(abs(value) < limit for value in values):
        raise TorchrsError(problem)
    return values


def number(request: Request, name: str, kind: type[T]) -> T:
    return numbers(request, name, kind, 1)[0]


def window(request: Request) -> Tile:
    return Tile(*numbers(request, "window", int, 4))


class Body:
    """A JSON object."""

    def __init__(self, text: bytes) -> None:
        try:
            self._values = json.loads(text)
        except (ValueError, RecursionError):
            raise TorchrsError("The request is not JSON.") from None
        if not isinstance(self._values, dict):
            raise TorchrsError("The request must be a JSON object.")

    def get(self, name: str, *kinds: type | None) -> Any:
        """A value of one of these types. With None among them, it may be null."""
        allowed = [type(None) if kind is None else kind for kind in kinds]
        if name not in self._values or type(self._values[name]) not in allowed:
            raise TorchrsError(f"The request needs {name}, as {' or '.join(kind.__name__ for kind in allowed)}.")
        return self._values[name]
