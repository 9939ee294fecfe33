"""Models that compute in float16, as float32 ones."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import nncli
from nncli.checking.fuzzing.campaign import operations_to_fuzz
from nncli.model import OperandType, constant, tensor
from nncli.ops.arguments import F16, F32
from nncli.rewrite.widening import in_float32
from tests.rewrite.harness import run, single_uses, types

X = np.random.default_rng(0).normal(size=(4, 8)).astype(np.float16)
W = np.random.default_rng(1).normal(size=(8, 8)).astype(np.float16)
NORM = "LayerNormalization"  # which is not lowered in float16


def has_halves(model):
    operands = (operand for graph in model.graphs for operand in graph.operands)
    return any(operand.type in (F16, OperandType.FLOAT16) for operand in operands)


def from_onnx(folder, edge, *steps):
    """A chain of nodes in float16, between Casts if `edge` is float32."""
    nodes = [("MatMul", ["w"], {}), *((step, ["v"] * (step == NORM), {}) for step in steps)]
    if edge == TensorProto.FLOAT:
        nodes = [("Cast", [], {"to": TensorProto.FLOAT16}), *nodes, ("Cast", [], {"to": edge})]
    names = ["x", *(f"t{n}" for n in range(len(nodes) - 1)), "y"]
    graph = helper.make_graph(
        [
            helper.make_node(op, [names[n], *more], [names[n + 1]], **named)
            for n, (op, more, named) in enumerate(nodes)
        ],
        "halves",
        *([helper.make_tensor_value_info(name, edge, X.shape)] for name in "xy"),
        [numpy_helper.from_array(W, "w"), numpy_helper.from_array(W[0] / 4, "v")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 20)], ir_version=10)
    onnx.save(model, path := folder / "halves.onnx")
    return nncli.load(path)


@pytest.mark.parametrize("edge", [TensorProto.FLOAT16, TensorProto.FLOAT])
def test_an_export_loses_its_casts_and_keeps_its_names(edge, tmp_path):
    model = in_float32(from_onnx(tmp_path, edge, "Softmax", "Erf"))
    assert types(model) == ["FULLY_CONNECTED", "SOFTMAX", "nncli.extra:ERF"]
    assert (list(model.inputs), list(model.outputs), has_halves(model)) == (["x"], ["y"], False)
    (expected,) = run(from_onnx(tmp_path, TensorProto.FLOAT16, "Softmax", "Erf"), [X])
    np.testing.assert_allclose(run(model, [X.astype(np.float32)])[0], expected, atol=2e-3)


def test_operations_of_another_format_stay_in_float16_between_casts(tmp_path):
    source = from_onnx(tmp_path, TensorProto.FLOAT16, NORM, NORM, "Tanh")
    model = in_float32(source)
    foreign = [f"ai.onnx:{NORM}"] * 2
    assert types(model) == ["FULLY_CONNECTED", "CAST", *foreign, "CAST", "TANH"]
    (actual,) = nncli.compile(model, cache=False).run([X.astype(np.float32)]).values()
    (expected,) = nncli.compile(source, cache=False).run([X]).values()
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_every_operation_in_float16_has_a_valid_float32_form():
    cases = [case for name in operations_to_fuzz(()) for case in single_uses(name, 2, F16)]
    assert len(cases) > 100
    for model, _ in cases:
        wide = in_float32(model)
        assert nncli.validate(wide).valid and not has_halves(wide), types(model)


def test_a_loop_is_widened_with_its_subgraphs():
    b = nncli.Builder()
    condition = b.graph(b.add("LESS", b.input("x", F16, [1]), [100.0]))
    b = nncli.Builder()
    body = b.graph(b.add("MUL", b.input("x", F16, [1]), [3.0]))
    b = nncli.Builder()
    loop = b.add("WHILE", condition, body, b.input("x", F16, [1]), output=tensor(F16, [1]))
    model = in_float32(b.model(loop))
    assert not has_halves(model)
    assert run(model, [np.ones(1, np.float32)])[0] == 243


def test_a_model_that_only_stores_float16_is_left_alone():
    b = nncli.Builder()
    stored = b.add("CAST", constant(X), output=tensor(F32))
    model = b.model(b.add("ADD", b.input("x", F32, X.shape), stored))
    assert in_float32(model) is model
