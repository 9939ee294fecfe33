"""What Android's own code accepts, refuses or gets wrong, where its header says otherwise."""

import numpy as np
import pytest

import nncli
from nncli.graph import Builder, validate
from nncli.model import Model, constant, tensor
from nncli.ops.arguments import F32, I32, Q8_SYMM, Q16_SYMM
from tests.cli.harness import cli
from tests.ops.examples import Example, check_example, run, with_inputs
from tests.ops.families import lstm_examples, quantized_lstm_examples, rnn_examples
from tests.ops.shorthand import floats, i32, per_channel, s8
from tests.ops.spoiling import changed


def broken_rules(graph):
    return [problem.rule for problem in validate(Model(graph)).problems]


def test_a_per_channel_bias_may_have_any_scale():
    filter = per_channel(np.full((2, 1, 1, 2), 4), 0, [0.25, 1])
    tensors = [s8([[[[4, 8]]]]), filter, i32([8, 2], scale=2)]
    check_example(Example("CONV_2D", tensors, s8([[[[7, 25]]]], 1), {"padding": "VALID"}))


def test_a_new_shape_of_any_rank_is_a_vector():
    example = Example("RESHAPE", [floats([1, 2])], floats([[1], [2]]), {"new_shape": [[-1, 1]]})
    check_example(example)
    (y,) = nncli.compile(example.model(), ["litert-cpu"]).run([]).values()
    assert y.tolist() == [[1], [2]]


@pytest.mark.parametrize(
    ("x", "y", "rules"),
    [
        ([None, 2], [1, 2], ["declared_alike"]),
        ([1, 2], [1, 2], []),
        ([1, 2], [None, 2], []),
        ([None, 2], [1, None], []),
        (None, [1, 2], []),
    ],
)
def test_cast_to_a_declared_shape(x, y, rules):
    b = Builder()
    assert (
        broken_rules(b.graph(*b.operation("CAST", [b.input("x", F32, x)], [tensor(I32, y)])))
        == rules
    )


def test_cast_is_judged_by_declared_shapes_and_not_inferred_ones():
    b = Builder()
    (negated,) = b.operation("NEG", [b.input("x", F32, [None, 2])], [tensor(F32)])
    model = b.model(*b.operation("CAST", [negated], [tensor(I32, [1, 2])]))
    assert validate(validate(model).model).valid
    assert run(model, [floats([[1, 2]])])[0].tolist() == [[-1, -2]]


@pytest.mark.parametrize(
    ("type", "named", "copies_scale"),
    [
        ("RESHAPE", {"new_shape": [4]}, True),
        ("EXPAND_DIMS", {"axis": 0}, True),
        ("TILE", {"multiples": [1, 2]}, True),
        ("EMBEDDING_LOOKUP", {"indices": [0]}, True),
        ("GATHER", {"indices": [0]}, False),
    ],
)
@pytest.mark.parametrize("is_output", [True, False])
def test_an_int32_output_keeps_the_scale_that_android_copies(type, named, copies_scale, is_output):
    b = Builder()
    y = b.add(type, x=b.input("x", I32, [2, 2], 0.5), output=tensor(I32, scale=2.0), **named)
    graph = b.graph(y if is_output else b.add("NEG", y))
    assert broken_rules(graph) == (["int32_output_scale"] if copies_scale and is_output else [])


def test_indices_have_no_scale():
    def top(indices):
        b = Builder()
        outputs = [tensor(I32, scale=0.5), indices] if indices else 2
        return b.graph(*b.add_many("TOPK_V2", b.input("x", I32, [3], 0.5), k=1, outputs=outputs))

    assert broken_rules(top(tensor(I32, scale=0.5))) == ["int32_output_scale"]
    assert broken_rules(top(None)) == []


PROJECTED = changed(
    quantized_lstm_examples.FULL, projection=constant(np.eye(4), Q8_SYMM, scale=1.0)
)
PEEPHOLE = quantized_lstm_examples.quantized(np.zeros(4), Q16_SYMM)
PEEPHOLES = {f"cell_to_{gate}": PEEPHOLE for gate in ("input", "forget", "output")}


@pytest.mark.parametrize(
    ("example", "rules"),
    [
        (quantized_lstm_examples.FULL, []),
        (PROJECTED, ["projection_without_bias"]),
        (changed(PROJECTED, projection_bias=i32([0] * 4)), []),
        (changed(quantized_lstm_examples.FULL, **PEEPHOLES), ["peepholes"]),
        (lstm_examples.PLAIN, []),
        (changed(lstm_examples.PLAIN, activation="NONE"), ["no_activation"]),
        (changed(lstm_examples.one_way(False), activation="NONE"), ["no_activation"]),
        (changed(lstm_examples.both_ways("none"), activation="NONE"), ["no_activation"]),
        (lstm_examples.both_ways("parallel"), []),
        (lstm_examples.CROSS_LINKED, ["aux_without_input_gate"]),
        (rnn_examples.RNN, []),
        (changed(rnn_examples.RNN, activation="RELU1"), ["relu1"]),
        (changed(rnn_examples.BOTH_WAYS, activation="RELU1"), ["relu1"]),
    ],
    ids=str,
)
def test_what_androids_cpu_cannot_run_gets_a_warning(example, rules):
    model = example.model()
    for variant in (model, with_inputs(model, lambda operand: operand.type.is_tensor)[0]):
        validation = validate(variant)
        assert validation.valid
        assert [warning.rule for warning in validation.warnings] == rules


@pytest.mark.parametrize("command", ["validate", "compile", "run"])
def test_commands_show_the_warning(tmp_path, command):
    path = tmp_path / "model.nnm"
    nncli.save(PROJECTED.model(), path)
    (warning,) = validate(PROJECTED.model()).warnings
    assert warning.message in " ".join(cli(command, path).stderr.split())
