"""The smallest input shapes at which a graph is valid, which random inputs take."""

import nncli
from nncli.graph import Builder
from nncli.model import OperandType, tensor
from nncli.ops import extra
from nncli.rewrite.fitting import Fitter
from tests.cli.harness import cli

F32, I32 = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_INT32


def test_a_mask_covers_the_past_and_the_new_tokens():
    b = Builder()
    new, past, mask = (b.input(name, F32, [None]) for name in ("new", "past", "mask"))
    total = b.add("ADD", b.add(extra.SHAPE, new), b.add(extra.SHAPE, past))
    graph = b.graph(b.add("GATHER", mask, b.add(extra.RANGE, length=total), axis=0))
    assert Fitter(graph).smallest() == [(1,), (1,), (2,)]


def test_bench_says_what_to_do_where_only_a_run_shows_that_they_are_too_small(tmp_path):
    b = Builder()
    x = b.input("x", F32, [None])
    far = b.add("CAST", b.add("ADD", x, [5.0]), output=tensor(I32, [None]))
    nncli.save(b.model(b.add("GATHER", x, far, axis=0)), path := tmp_path / "m.nnm")
    bench = "bench", path, "--runs", 1, "-d", "nnapi-reference"
    assert "--input-shape" in cli(*bench, status=1).stderr
    cli(*bench, "--input-shape", "x=8")
