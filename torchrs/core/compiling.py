"""Compiling loops over NumPy arrays with Numba, and keeping them on disk. Nothing here imports PyTorch."""

import logging
from collections.abc import Callable
from typing import Any

import numba
from numba.core import event
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys


def compiled(loop: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    """Compile a loop on first use, and keep it on disk if any folder for that is writable.

    Numba watches only the loop's own file for changes, so the compiled functions that it calls must be there too.
    """
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(loop)
    try:
        dispatcher._cache = _QuickCache(loop)
    except RuntimeError:
        _NOTICE.message = "Compiling CPU kernels. To keep them between runs, set NUMBA_CACHE_DIR to a writable folder."
    return dispatcher


# A helper of compiled loops. It allocates nothing, and so need not count references to its arrays at every call.
inlined = numba.njit(error_model="numpy", forceinline=True, _nrt=False, no_cpython_wrapper=True, no_cfunc_wrapper=True)


class _QuickCache(FunctionCache):
    """Loads a loop with Numba's runtime alone. Numba's own cache first sets up the compiler, which takes half a second.

    Only the hashing of text needs more than the runtime, so no loop may do that.
    """

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        rtsys.initialize(target_context)
        with self._guard_against_spurious_io_errors():
            return self._load_overload(sig, target_context)


class _CompileNotice(event.Listener):
    """Explain the wait, once a process. Numba sends no event for a loop that it finds in its cache."""

    message = "Compiling CPU kernels; this happens once per installation."
    said = False

    def on_start(self, start: event.Event) -> None:
        is_ours = str(start.data["dispatcher"].py_func.__module__).startswith("torchrs.")
        if is_ours and not self.said:
            self.said = True
            logging.getLogger("torchrs").warning(self.message, extra={"is_about_machine": True})

    def on_end(self, _: event.Event) -> None:
        pass


_NOTICE = _CompileNotice()
event.register("numba:compile", _NOTICE)
