import numpy as np
import pytest

from nncli.errors import BadData, BadState
from nncli.graph import Builder, validate
from nncli.graph.builder import RuleBroken
from nncli.model import OperandType, constant, tensor
from nncli.ops.arguments import F32, Q8
from tests.ops.examples import run
from tests.ops.spoiling import breaking

FILTER = np.ones((2, 3, 3, 1))


def convolution(**named):
    b = Builder()
    y = b.add("CONV_2D", b.input("x", F32, [1, 1, 5, 1]), FILTER, [0, 0], **named)
    return y.operand.shape, len(b.model(y).main.operations[0].inputs)


def test_the_shortest_form_that_takes_the_arguments_is_chosen():
    assert convolution(padding="SAME", stride_w=2) == ((1, 1, 3, 2), 7)
    assert convolution(padding="SAME", nchw=False, dilation_w=1) == ((1, 1, 5, 2), 7)
    assert convolution(padding="SAME", nchw=True) == ((1, 2, 5, 1), 8)
    assert convolution(padding="SAME", dilation_w=2) == ((1, 1, 5, 2), 10)
    assert convolution(pad_left=0, pad_right=0, pad_top=1, pad_bottom=1) == ((1, 1, 3, 2), 10)


@pytest.mark.parametrize(
    ("named", "rule", "value"),
    [
        ({}, "required", "padding"),
        ({"padding": "FULL"}, "range", "FULL"),
        ({"padding": "VALID"}, "window_fits", "is 3"),
        ({"padding": "SAME", "pad_top": 1}, "input_count", "pad_top, padding"),
    ],
)
def test_a_mistake_is_refused_where_it_is_made(named, rule, value):
    with breaking(rule, "CONV_2D", value):
        convolution(**named)


def test_a_misspelled_argument_gets_a_suggestion():
    with breaking("known_argument", "pading") as refusal:
        convolution(pading=1)
    assert "padding" in refusal.value.fix


def test_a_quantized_result_follows_its_input_unless_described():
    b = Builder()
    x = b.input("x", Q8, [2], 0.5, 7)
    assert b.add("ADD", x, x).operand.zero_point == 7
    assert b.add("ADD", x, x, output=tensor(Q8, None, 2.0, 9)).operand.zero_point == 9


def test_an_output_without_a_name_takes_its_operations():
    b = Builder()
    x = b.input("x", F32, [2])
    assert b.model(b.add("ADD", x, x, name="sum", output=tensor(F32))).main.output_names == ("sum",)


def test_finishing_sorts_prunes_and_drops_default_arguments():
    b = Builder()
    x, middle = b.input("x", F32, [1, 2, 2, 1]), b.operand(tensor(F32, [1, 1, 1, 4]))
    b.constant([1, 2, 3])
    (y,) = b.operation("ADD", [middle, middle, constant(0, OperandType.INT32)], [middle.operand])
    parameters = [constant(2, OperandType.INT32), constant(False, OperandType.BOOL)]
    b.operation("SPACE_TO_DEPTH", [x, *parameters], [middle])
    model = b.model(y)
    assert [(o.type, len(o.inputs)) for o in model.main.operations] == [
        ("SPACE_TO_DEPTH", 2),
        ("ADD", 3),
    ]
    assert len(model.main.operands) == 5
    assert validate(model).feature_level == 1
    assert run(model, [np.ones((1, 2, 2, 1))])[0].tolist() == [[[[2, 2, 2, 2]]]]


def test_a_failed_attempt_leaves_nothing_behind():
    b = Builder()
    x = b.input("x", F32, [2])
    with pytest.raises(RuleBroken), b.attempt():
        b.add("ADD", b.add("MUL", x, x), [1.0, 2, 3])
    assert len(b.model(b.add("SUB", x, x)).main.operations) == 1


def test_a_finished_builder_cannot_be_changed():
    b = Builder()
    x = b.input("x", F32, [2])
    b.model(b.add("ADD", x, x))
    with pytest.raises(BadState):
        b.add("ADD", x, x)


def test_an_operand_of_another_builder_is_refused():
    x = Builder().input("x", F32, [2])
    with pytest.raises(BadData, match='operand "x" belongs to another builder'):
        Builder().add("ADD", x, x)
    other = Builder()
    other.add("NEG", other.input("z", F32, [2]))
    with pytest.raises(BadData, match='operand "x" belongs to another builder'):
        other.model(x)


def test_a_constant_is_never_wrapped():
    with pytest.raises(BadData, match="cannot hold the value 300"):
        constant([1, 300], Q8, scale=1)
