"""What the studio's tests share."""

import time

import pyogrio
import shapely

_PATIENCE_SECONDS = 200


def square(row, col, side):
    return [[col, row], [col + side, row], [col + side, row + side], [col, row + side]]


def features(path, layer=None):
    """Each feature as GDAL reads it: a dict of its fields, its "fid" and its "shape"."""
    meta, fids, geometries, columns = pyogrio.raw.read(path, layer or 0, return_fids=True)
    names = ["fid", "shape", *meta["fields"]]
    return [
        dict(zip(names, row, strict=True)) for row in zip(fids, shapely.from_wkb(geometries), *columns, strict=True)
    ]


def wait_for(session, condition):
    """The first state that meets a condition."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    state = session.state()
    while not condition(state):
        assert time.monotonic() < deadline, state
        state = session.state(state["news"], 1)
    return state


def trained(session):
    """The state once training has ended, well or not."""
    return wait_for(session, lambda now: not now["drafting"]["running"] and not (now["training"] or {}).get("running"))


def settled(session):
    state = trained(session)
    model = session.model(state["revision"], settled=True)
    assert model is not None, state
    return model


def exported(session, name="map", overwrite=False):
    session.export(name, overwrite)
    state = wait_for(session, lambda now: not now["exporting"]["running"])
    assert state["exporting"]["error"] is None
    return state["export"]
