import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import torchrs.ops


def test_every_triton_kernel_compiles_for_ampere_and_hopper():
    pytest.importorskip("triton")
    environment = {name: value for name, value in os.environ.items() if name != "TRITON_INTERPRET"}
    script = Path(__file__).with_name("compile_kernels.py")
    done = subprocess.run([sys.executable, script], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    launched = {
        f"torchrs.ops.{body.parent.name}.cuda.{name}"
        for body in Path(torchrs.ops.__file__).parent.glob("*/cuda.py")
        for name in re.findall(r"^ +(_\w+)\[.*\]\(", body.read_text(), re.MULTILINE)
    }
    assert set(done.stdout.split()) == launched != set()
