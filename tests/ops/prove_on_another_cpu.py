"""Prove the ops that are named, on the processor that NUMBA_CPU_NAME and NUMBA_CPU_FEATURES describe.

With --aarch64, each of their loops is also compiled to machine code for that architecture, and its name is printed.
It runs in its own process, because Numba chooses its target as it loads.
"""

import re
import sys

import torch
from llvmlite import binding
from numba.core import event

from torchrs.ops.proof import prove_part

TRIPLE = "aarch64-unknown-linux-gnu"


def for_aarch64(code):
    """Numba's LLVM code as assembly."""
    machine = binding.Target.from_triple(TRIPLE).create_target_machine(opt=2)
    # Compiling for the host has left one of its instructions in Numba's own counting of references.
    code = code.replace("llvm.x86.atomic.sub.cc", "count_reference")
    module = binding.parse_assembly(re.sub(r"^target .*", "", code, flags=re.MULTILINE))
    module.triple = TRIPLE
    module.data_layout = str(machine.target_data)
    return machine.emit_assembly(module)


if __name__ == "__main__":
    with event.install_recorder("numba:compile") as recorder:
        for op in (word for word in sys.argv[1:] if word != "--aarch64"):
            assert (fault := prove_part(op, torch.device("cpu"))) is None, f"{op}: {fault}"
    if "--aarch64" in sys.argv:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
        for loop in {compiled.data["dispatcher"] for _, compiled in recorder.buffer}:
            if loop.py_func.__name__ == "_fan_out":
                for code in loop.inspect_llvm().values():
                    assert re.search(r"\bx30\b", for_aarch64(code))
                print(loop.py_func.__qualname__)
