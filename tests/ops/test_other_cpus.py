"""The CPU bodies with vectors narrower than this machine's."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from torchrs.ops.proof import OPS
from torchrs.ops.simd import TARGET_FEATURES

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the other tests run on this architecture")


def prove(*words, **variables):
    script = Path(__file__).with_name("prove_on_another_cpu.py")
    done = subprocess.run([sys.executable, script, *words], env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


@pytest.mark.skipif("+avx2" not in TARGET_FEATURES, reason="this processor lacks AVX2")
def test_the_ops_that_pack_vectors_are_right_with_avx2():
    prove("gaussian", "nearest", NUMBA_CPU_NAME="haswell", NUMBA_CPU_FEATURES="+avx2,+fma")


def test_every_op_is_right_with_vectors_of_16_bytes_and_compiles_for_aarch64(tmp_path):
    loops = prove("--aarch64", *OPS, NUMBA_CPU_NAME="generic", NUMBA_CACHE_DIR=str(tmp_path))
    assert {name.split(".")[2] for name in loops} == set(OPS)
