"""Compile for real GPUs every Triton launch that the scripts in launches/ make, and print each kernel's name.

It runs in its own process, because the interpreter that the other tests use cannot be switched off.
"""

import re
import runpy
import subprocess
import tempfile
from pathlib import Path

import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

import torchrs.ops

MOST_SPILLED = 128
# Bytes of shared memory that a block may have on every GPU since Ampere.
MOST_SHARED = 99 << 10


def stack_bytes(cubin):
    """The stack is where registers spill to."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return int(re.search(r"STACK:(\d+)", report)[1])


def compile_launch(function, capability, arguments, named):
    """Triton's own binder specialises the arguments, on their alignment and on being 1, as it does at a launch."""
    target = GPUTarget("cuda", capability, 32)
    backend = make_backend(target)
    bound = create_function_from_signature(function.signature, function.params, backend)(*arguments, **named)
    options, *source = function._pack_args(backend, named, *bound)
    return triton.compile(ASTSource(function, *source), target=target, options=options.__dict__)


def compile_instead(function, *arguments, grid, warmup, **named):
    for capability in (80, 90):
        kernel = compile_launch(function, capability, arguments, named)
        launch = f"{function.__name__} on sm_{capability} with {kernel.src.constants}"
        assert (spilled := stack_bytes(kernel.asm["cubin"])) <= MOST_SPILLED, f"{launch} spills {spilled} bytes"
        assert kernel.metadata.shared <= MOST_SHARED, f"{launch} needs too much shared memory"
        assert ".tf32" not in kernel.asm["ptx"], f"{launch} uses TF32"
    print(f"{function.module}.{function.__name__}")


if __name__ == "__main__":
    torchrs.ops.backend = lambda device: "cuda"
    JITFunction.run = compile_instead
    for script in sorted(Path(__file__).with_name("launches").glob("*.py")):
        runpy.run_path(str(script))
