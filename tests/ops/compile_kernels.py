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
from triton.compiler import ASTSource
from triton.runtime.jit import JITFunction, mangle_type

import torchrs.ops

MOST_SPILLED = 128


def stack_bytes(cubin):
    """The stack is where registers spill to."""
    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(cubin)
        file.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return int(re.search(r"STACK:(\d+)", report)[1])


def compile_instead(function, *arguments, grid, warmup, num_warps=4, **named):
    values = dict(zip(function.arg_names, arguments, strict=False)) | named
    constants = {p.name: values[p.name] for p in function.params if p.is_constexpr}
    signature = {name: "constexpr" if name in constants else mangle_type(values[name]) for name in function.arg_names}
    for capability in (80, 90):
        source, target = ASTSource(function, signature, constants), GPUTarget("cuda", capability, 32)
        spilled = stack_bytes(triton.compile(source, target=target, options={"num_warps": num_warps}).asm["cubin"])
        assert spilled <= MOST_SPILLED, f"{function.__name__} spills {spilled} bytes on sm_{capability}: {constants}"
    print(f"{function.module}.{function.__name__}")


if __name__ == "__main__":
    torchrs.ops.backend = lambda device: "cuda"
    JITFunction.run = compile_instead
    for script in sorted(Path(__file__).with_name("launches").glob("*.py")):
        runpy.run_path(str(script))
