"""Counting the calls at which the host would wait for a GPU."""

import sys
from collections import Counter
from contextlib import contextmanager
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import torchrs

PACKAGE = Path(torchrs.__file__).parent
READS = {"numpy", "tolist", "cpu", "__array__"}
# These read a value, or have results whose shapes depend on values.
BLOCKING = {"_local_scalar_dense", "is_nonzero", "equal", "nonzero", "masked_select", "bincount", "_unique2"}
BLOCKING |= {"unique_dim", "_linalg_check_errors", "_linalg_eigh"}
# `favour_winners` is written for each kind of device, as are the ops' bodies.
CPU_ONLY = {"favour_winners", "large_empty"}


def note(waits, name):
    """Count a wait at the line of torchrs that caused it, unless only a CPU runs that line."""
    frame = sys._getframe(1)
    while frame and (frame.f_code.co_filename == __file__ or "/torch/" in frame.f_code.co_filename):
        frame = frame.f_back
    if frame is None or not Path(frame.f_code.co_filename).is_relative_to(PACKAGE):
        return
    file = Path(frame.f_code.co_filename)
    if file.name not in ("cpu.py", "jit.py") and frame.f_code.co_name not in CPU_ONLY:
        waits[f"{name} at {file.name}:{frame.f_lineno}"] += 1


@contextmanager
def counting_waits():
    waits = Counter()

    class Reads(TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), keywords=None):
            if function.__name__ in READS:
                note(waits, function.__name__)
            return function(*arguments, **(keywords or {}))

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
            name = function.__name__.split(".")[0]
            keywords = keywords or {}
            is_upload = name == "lift_fresh" and arguments[0].ndim > 0
            is_masked = name in ("index", "index_put_") and any(
                index is not None and index.dtype == torch.bool for index in arguments[1]
            )
            is_unsized = name == "repeat_interleave" and keywords.get("output_size") is None
            if name in BLOCKING or is_upload or is_masked or is_unsized:
                note(waits, name)
            return function(*arguments, **keywords)

    with Reads(), Operators():
        yield waits
