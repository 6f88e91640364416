"""The requests that only read."""

import gzip
import io
from collections.abc import Callable

import numpy as np
from PIL import Image
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from torchrs.api.labelling import Session, Stretch, TorchrsError
from torchrs.studio.arguments import number, numbers, window

# A request for news returns after this long at the latest. The file of labels is looked at each time.
_NEWS_SECONDS = 1.0


def _scene(session: Session, _: Request) -> Response:
    return JSONResponse(session.describe())


def _state(session: Session, request: Request) -> Response:
    return JSONResponse(session.state(number(request, "seen", int), _NEWS_SECONDS))


def _labels(session: Session, request: Request) -> Response:
    return JSONResponse(session.labels(number(request, "since", int)))


def _stretch(session: Session, request: Request) -> Response:
    part = window(request) if "window" in request.query_params else None
    stretch = session.views.stretch(numbers(request, "bands", int, 3), number(request, "clip", float), part)
    return JSONResponse({"low": stretch.low, "high": stretch.high})


def _image(session: Session, request: Request) -> Response:
    low, high = (tuple(numbers(request, name, float, 3)) for name in ("low", "high"))
    gamma = number(request, "gamma", float)
    if gamma <= 0:
        raise TorchrsError("gamma must be positive.")
    bands = numbers(request, "bands", int, 3)
    colours = session.views.image(bands, Stretch(low, high, gamma), number(request, "level", int), window(request))
    picture = io.BytesIO()
    Image.fromarray(colours).save(picture, "PNG", compress_level=1)
    return Response(picture.getvalue(), media_type="image/png")


def _prepare(session: Session, request: Request) -> Response:
    session.views.prepare(number(request, "level", int), window(request))
    return Response(status_code=204)


def _map(session: Session, request: Request) -> Response:
    """Row by row: each pixel's code as a little-endian int32, and then each one's confidence.

    That is a byte from 1 to 255, and 0 where a pixel has no class. A model that has been replaced gives no content.
    """
    trained = session.model(number(request, "revision", int), bool(number(request, "settled", int)))
    if trained is None:
        return Response(status_code=204)
    level = number(request, "level", int)
    codes, confidence = session.views.map(trained, level, window(request), number(request, "step", int))
    levels = np.nan_to_num(1.5 + 254 * confidence.clip(0, 1)).astype(np.uint8)
    content = gzip.compress(codes.astype("<i4").tobytes() + levels.tobytes(), compresslevel=1)
    headers = {"Content-Encoding": "gzip", "Map-Shape": ",".join(map(str, codes.shape))}
    return Response(content, headers=headers, media_type="application/octet-stream")


def _pixel(session: Session, request: Request) -> Response:
    return JSONResponse(session.views.pixel(number(request, "row", int), number(request, "col", int)))


def _export_plan(session: Session, request: Request) -> Response:
    return JSONResponse(session.plan_export(request.query_params.get("name", "")))


QUERIES: dict[str, Callable[[Session, Request], Response]] = {
    "scene": _scene,
    "state": _state,
    "labels": _labels,
    "stretch": _stretch,
    "image": _image,
    "prepare": _prepare,
    "map": _map,
    "pixel": _pixel,
    "export-plan": _export_plan,
}
