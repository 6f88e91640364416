"""The requests that change something. Each takes a JSON object."""

from collections.abc import Callable

from torchrs.api.labelling import Session, Settings
from torchrs.studio.arguments import Body


def _draw(session: Session, body: Body) -> None:
    session.draw(body.get("points", list), body.get("radius", int, float, None), body.get("code", int, None))


def _configure(session: Session, body: Body) -> None:
    features = tuple(body.get("features", list))
    session.configure(Settings(body.get("method", str), features, body.get("smooth", str, None)))


ACTIONS: dict[str, Callable[[Session, Body], None]] = {
    "draw": _draw,
    "add-class": lambda session, body: session.add_class(body.get("name", str)),
    "rename-class": lambda session, body: session.rename_class(body.get("code", int), body.get("name", str)),
    "recolour-class": lambda session, body: session.recolour_class(body.get("code", int), body.get("colour", str)),
    "delete-class": lambda session, body: session.delete_class(body.get("code", int)),
    "undo": lambda session, _: session.undo(),
    "redo": lambda session, _: session.redo(),
    "configure": _configure,
    "suggest": lambda session, _: session.suggest(),
    "clear-suggestions": lambda session, _: session.clear_suggestions(),
    "export": lambda session, body: session.export(body.get("name", str), body.get("overwrite", bool)),
    "cancel-export": lambda session, _: session.cancel_export(),
}
