"""Every operator that the importer lowers, with random attributes, against ONNX Runtime."""

from collections import Counter

import pytest

import nncli
from nncli.convert.onnx.expansion import DEFINED_BY_FUNCTION
from nncli.convert.onnx.lowerings import LOWERINGS
from nncli.errors import BadData
from tests.convert.onnx.harness import convert, run
from tests.convert.onnx.random_nodes import GENERATORS, RandomNode, compare, spoil

OPERATORS = sorted(GENERATORS)
TOO_NEW_FOR_THE_ENGINE = {
    *("CausalConvWithState", "Expm1", "GeGLU", "GroupedMatMul", "Log1p", "LogCumSumExp"),
    *("SwiGLU", "ai.onnx.preview.FlexAttention"),
}
RANDOM = {f"Random{kind}{like}" for kind in ("Normal", "Uniform") for like in ("", "Like")}
# These are lowered only as parts of patterns, or with packed weights. test_low_bit.py has them.
LOW_BIT = {
    "ConvInteger",
    "MatMulInteger",
    "com.microsoft.GatherBlockQuantized",
    "com.microsoft.MatMulNBits",
}
# The operators whose attributes decide sizes and positions get more seeds.
SAMPLING = {
    *("AveragePool", "Conv", "ConvTranspose", "DFT", "Einsum", "GridSample", "MaxPool", "Resize"),
    *("Slice", "Upsample"),
}
# ONNX Runtime crashes on an empty input of the first two, and leaves the last one's result unset.
NEVER_EMPTY = {"Einsum", "InstanceNormalization", "QLinearMatMul"}
COMPOSED = [
    *("AffineGrid", "AveragePool", "BitShift", "Col2Im", "Compress", "Conv", "ConvTranspose"),
    *("DFT", "Einsum", "EyeLike", "GridSample", "Hardmax", "LpPool", "MaxPool", "OneHot", "Resize"),
    *("ReverseSequence", "STFT", "SoftmaxCrossEntropyLoss"),
]
SLOW = pytest.mark.slow


def test_every_lowered_operator_is_drawn():
    undrawn = TOO_NEW_FOR_THE_ENGINE | RANDOM | LOW_BIT
    assert set(GENERATORS) == {*LOWERINGS, *DEFINED_BY_FUNCTION} - undrawn


@pytest.mark.parametrize("seeds", [1, pytest.param(100, marks=SLOW)])
@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize("op", OPERATORS)
def test_random_attributes_agree(tmp_path, op, opened, seeds):
    """Draws until so many nodes have been lowered, and not left to ONNX Runtime."""
    wanted, outcomes = seeds * (8 if op in SAMPLING else 1), Counter()
    for seed in range(20 * wanted):
        outcomes[compare(tmp_path, op, seed, opened=opened)] += 1
        if outcomes["lowered"] == wanted:
            return
    pytest.fail(f"too few nodes were lowered: {outcomes}")


@SLOW
@pytest.mark.parametrize("opened", [False, True])
@pytest.mark.parametrize("op", COMPOSED)
def test_composed_nodes_agree_when_compiled(tmp_path, op, opened):
    compiled = []

    def execute(model, feeds):
        is_declared = all(operation.is_declared for operation in model.main.operations)
        if not is_declared or model.main.operands[model.main.outputs[0]].rank0:
            return run(model, feeds)  # the shape of a scalar is empty, which cpu-jit refuses
        compiled.append(nncli.compile(model, ["cpu-jit"], cache=False))
        return list(compiled[-1].run(feeds).values())

    for seed in range(12):
        compare(tmp_path, op, seed, opened=opened, execute=execute)
    assert compiled


@SLOW
@pytest.mark.parametrize("op", sorted(set(OPERATORS) - NEVER_EMPTY))
def test_empty_inputs_agree(tmp_path, op):
    for seed in range(20):
        compare(tmp_path, op, seed, empty=True)


@SLOW
@pytest.mark.parametrize("op", OPERATORS)
def test_a_senseless_node_is_not_taken_for_a_bug(tmp_path, op):
    for seed in range(50):
        drawn = RandomNode(op, seed)
        spoil(drawn)
        try:
            convert(tmp_path, drawn.model())
        except BadData as error:
            assert len(error.message) < 600
