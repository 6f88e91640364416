"""The proof passes on every body, reaches every kernel, and catches faults."""

import math
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

import torchrs.ops
from torchrs.core import transfer
from torchrs.ops.kernel_sum.proof import MANY_QUERIES
from torchrs.ops.proof import OPS, describe_failure, prove, prove_part
from torchrs.ops.proof.claims import Claim, Fault

CPU = torch.device("cpu")
FOLDER = Path(torchrs.ops.__file__).parent


def test_every_op_with_a_cuda_body_has_a_proof():
    ops = {body.parent.name for body in FOLDER.rglob("cuda.py")}
    assert ops == {proof.parent.name for proof in FOLDER.glob("*/proof.py")} == set(OPS) != set()


def test_a_device_passes(device):
    faults = prove(torch.empty(0, device=device).device, afresh=True)
    assert faults.keys() >= {"transfer", *OPS}
    assert not any(faults.values()), faults


@pytest.mark.parametrize("op", OPS)
def test_the_interpreter_passes_through_every_kernel_without_numba(interpreter, monkeypatch, op):
    from triton.runtime.interpreter import GridExecutor

    launched = set()
    launch = GridExecutor.__call__

    def recording(self, *arguments, **named):
        # A body may also call another op.
        if self.fn.__module__ == f"torchrs.ops.{op}.cuda":
            launched.add(self.fn.__name__)
        return launch(self, *arguments, **named)

    monkeypatch.setattr(GridExecutor, "__call__", recording)
    monkeypatch.setattr("torchrs.ops.kernel_sum.proof.MANY_QUERIES", 131)
    monkeypatch.setattr("torchrs.ops.kernel_sum.cuda._MANY_ROWS", 256)
    for name in OPS:
        monkeypatch.setitem(sys.modules, f"torchrs.ops.{name}.cpu", None)
    assert prove_part(op, CPU) is None
    source = (FOLDER / op / "cuda.py").read_text()
    functions = re.findall(r"^@triton\.jit.*\ndef (\w+)", source, re.MULTILINE)
    assert launched == {name for name in functions if f"{name}[" in source}


def test_the_proof_reaches_the_tiles_that_a_map_takes():
    pytest.importorskip("triton")
    assert 2 * MANY_QUERIES >= import_module("torchrs.ops.kernel_sum.cuda")._MANY_ROWS


# A function of a body, and where to find one of its outputs, given its arguments and its result.
OUTPUTS = {
    "c-means sums": ("c_means", "c_means_sums", lambda arguments, _: arguments[-1]),
    "projected": ("projection", "projection", lambda arguments, _: arguments[-1]),
    "champions": ("champion", "champion", lambda arguments, _: arguments[-2]),
    "unbeaten": ("champion", "champion", lambda arguments, _: arguments[-1]),
    "duel decisions": ("duel", "duel", lambda arguments, _: arguments[-2]),
    "duel convergence": ("duel", "duel", lambda arguments, _: arguments[-1]),
    "n log n": ("families", "sums_of_n_log_n", lambda arguments, _: arguments[-1]),
    "evidence": ("families", "log_evidence", lambda arguments, _: arguments[-1]),
    "whiteners": ("gaussian", "try_whiten", lambda _, result: result[0]),
    "indefinite": ("gaussian", "try_whiten", lambda _, result: result[1]),
    "densities": ("gaussian", "log_densities", lambda arguments, _: arguments[-1]),
    "likelihoods": ("gaussian", "moments", lambda _, result: result[0]),
    "masses": ("gaussian", "moments", lambda _, result: result[1]),
    "shifts": ("gaussian", "moments", lambda _, result: result[1][:, -1, :-1]),
    "squares": ("gaussian", "moments", lambda _, result: result[1][:, 0, 0]),
    "histogram": ("histogram", "histogram_sums", lambda arguments, _: arguments[-1]),
    "interpolated": ("interpolate", "interpolate", lambda arguments, _: arguments[-1]),
    "kernel sums": ("kernel_sum", "kernel_sum", lambda arguments, _: arguments[-1]),
    "medians": ("median", "median", lambda arguments, _: arguments[-1]),
    "nearest distances": ("nearest", "search", lambda arguments, _: arguments[-2]),
    "nearest rows": ("nearest", "search", lambda arguments, _: arguments[-1]),
    "pairwise": ("pairwise", "pairwise", lambda arguments, _: arguments[-1]),
    "alike counts": ("paths", "count_alike", lambda arguments, _: arguments[-1]),
    "highest alike": ("paths", "highest_alike", lambda arguments, _: arguments[-1]),
    "path scores": ("paths", "path_scores", lambda _, result: result),
    "pivot signs": ("pivot_sum", "pivot_sum", lambda arguments, _: arguments[-1].signs),
    "pivot leaders": ("pivot_sum", "pivot_sum", lambda arguments, _: arguments[-1].leaders),
    "pivot settled": ("pivot_sum", "pivot_sum", lambda arguments, _: arguments[-1].is_settled),
    "playoff": ("playoff", "playoff", lambda arguments, _: arguments[-1]),
    "projected planes": ("projection", "project_planes", lambda arguments, _: arguments[-1]),
    "potts": ("potts", "potts_updates", lambda arguments, _: arguments[0]),
    "beta": ("smo", "smo", lambda arguments, _: arguments[5]),
    "residuals": ("smo", "smo", lambda arguments, _: arguments[6]),
    "winners": ("softmax", "softmax", lambda _, result: result[0]),
    "shares": ("softmax", "softmax", lambda _, result: result[1]),
    "ties": ("softmax", "softmax", lambda _, result: result[2]),
    "standardised": ("standardise", "standardise", lambda arguments, _: arguments[-1]),
    "table sums": ("table_sum", "table_sum", lambda arguments, _: arguments[-1]),
    "windows": ("windows", "window_reduce", lambda arguments, _: arguments[-1]),
}


def test_every_op_is_sabotaged():
    assert {op for op, _, _ in OUTPUTS.values()} == set(OPS)


@pytest.mark.parametrize("output", OUTPUTS)
def test_one_slightly_wrong_value_is_caught(monkeypatch, output):
    op, name, find = OUTPUTS[output]
    body = import_module(f"torchrs.ops.{op}.cpu")
    function = getattr(body, name)

    def sabotaged(*arguments):
        result = function(*arguments)
        values = find(arguments, result)
        last = (-1,) * values.ndim
        if values.is_floating_point():
            values[last] += 1e-3 * max(1, values.abs().max())
        else:
            values[last] ^= True
        return result

    monkeypatch.setattr(body, name, sabotaged)
    assert prove_part(op, CPU).startswith("wrong result")


@pytest.mark.parametrize("op", ["smo", "duel"])
def test_a_solver_that_stops_early_is_caught(monkeypatch, op):
    body = import_module(f"torchrs.ops.{op}.cpu")
    solve = getattr(body, op)
    monkeypatch.setattr(body, op, lambda *arguments: solve(*(3 if type(a) is int else a for a in arguments)))
    assert prove_part(op, CPU).startswith("wrong result")


@pytest.mark.parametrize(
    ("name", "broken"),
    [
        ("uploader", lambda *_: lambda values: torch.tensor(values.astype(np.int16)).float()),
        ("download", lambda tensors: lambda: [torch.zeros_like(tensor) for tensor in tensors]),
    ],
)
def test_a_wrong_transfer_is_caught(monkeypatch, name, broken):
    monkeypatch.setattr(transfer, name, broken)
    assert prove_part("transfer", CPU).startswith("wrong result")


@pytest.mark.parametrize("result", [[1, math.nan], [1, math.inf], [1], [[1, 1]], [1, 1.2]])
def test_a_claim_refuses(result):
    with pytest.raises(Fault):
        Claim("a case", torch.tensor(result), [1, 1], 0.1).verify()


def test_the_users_modes_and_generators_are_left_alone():
    def states():
        return torch.get_rng_state().tolist(), repr(np.random.get_state()), torch.get_num_threads()

    def prove_in_modes(mode):
        with mode, torch.device("meta"), torch.autocast("cpu"), np.errstate(all="raise"):
            faults = prove(CPU, afresh=True)
            assert torch.is_autocast_enabled("cpu")
            assert torch.empty(1).is_meta
        return faults

    before = states()
    torch.set_default_dtype(torch.float16)
    try:
        with ThreadPoolExecutor(2) as pool:
            results = list(pool.map(prove_in_modes, [torch.no_grad(), torch.inference_mode()]))
        assert torch.get_default_dtype() == torch.float16
    finally:
        torch.set_default_dtype(torch.float32)
    assert results == [dict.fromkeys(("transfer", *OPS))] * 2
    assert states() == before


def test_a_compilation_error_is_described_by_its_innermost_message():
    errors = pytest.importorskip("triton.compiler.errors")
    outer = errors.CompilationError("def kernel():\n    helper()", None)
    outer.__cause__ = errors.CompilationError(
        "def helper():\n    tl.dot()", None, "dot is not supported\nfor this type"
    )
    assert describe_failure(outer) == "CompilationError: dot is not supported"
