"""Numba loops over NumPy arrays, for jobs that must start without importing PyTorch."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba


def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a loop on first use, and keep it on disk if any folder for that is writable.

    Numba watches only the loop's own file for changes, so the compiled functions that it calls must be there too.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy")(loop)
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher


# A helper of compiled loops. It allocates nothing, and so need not count references to its arrays at every call.
inlined = numba.njit(error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)
