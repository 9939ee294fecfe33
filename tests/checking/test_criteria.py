import numpy as np
import pytest

from nncli.checking import criteria
from nncli.checking.criteria import MEDIUM, STRICT
from nncli.checking.fuzzing.recipe import Kind, RecipeStep
from nncli.checking.fuzzing.trial import criteria_for
from nncli.checking.judge import Judge
from nncli.model import tensor
from nncli.ops.arguments import B8, F16, F32, I32, Q8
from tests.graphs import chain


def judged(type, actual, expected, held_to=MEDIUM, exact=False):
    arrays = (np.array(values, type.dtype) for values in (actual, expected))
    found = Judge(chain("ADD"), criteria=held_to).measure(*arrays, tensor(type), exact).mismatch
    return found and found.message


def test_criteria_follow_the_operation_or_the_size():
    add, convolution = RecipeStep(Kind("ADD", 0), 0), RecipeStep(Kind("CONV_2D", 0), 0)
    loop = RecipeStep(Kind("WHILE", 0), 0, bodies={"body": (add,) * 5})
    assert criteria_for((add,)) is MEDIUM
    assert criteria_for((convolution,)) is criteria.CONVOLUTION
    assert criteria_for((RecipeStep(Kind("POW", 0), 0),)) is criteria.RELAXED
    assert criteria_for((add,) * 5) is criteria.SMALL_GRAPH
    assert criteria_for((add,) * 6) is criteria_for((loop,)) is criteria.LARGE_GRAPH


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        (STRICT, "ARGMAX BATCH_TO_SPACE_ND EQUAL FILL GATHER PACK PAD RESHAPE SELECT TOPK_V2"),
        (MEDIUM, "ABS CAST CONCATENATION ELU FLOOR HARD_SWISH MAXIMUM MUL PRELU RELU6 SPLIT SUB"),
        (criteria.CONVOLUTION, "DEPTHWISE_CONV_2D GROUPED_CONV_2D TRANSPOSE_CONV_2D"),
        (criteria.RELAXED, "DIV FULLY_CONNECTED LOGISTIC MAX_POOL_2D MEAN REDUCE_MAX SOFTMAX"),
    ],
)
def test_operations_have_androids_criteria(wanted, names):
    assert {criteria_for((RecipeStep(Kind(name, 0), 0),)) for name in names.split()} == {wanted}


def test_a_float_may_be_off_by_the_absolute_plus_the_relative_tolerance():
    assert not judged(F32, [9.00009], [9])
    assert "9.00011" in judged(F32, [9.00011], [9])
    assert judged(F32, [np.nan], [9])


def test_float16_is_compared():
    assert not judged(F16, [1.015], [1])
    assert judged(F16, [1.03], [1])


@pytest.mark.parametrize(("type", "largest"), [(F32, 1000), (F16, 100)])
def test_only_very_large_floats_are_left_out(type, largest):
    assert judged(type, [0], [largest])
    assert not judged(type, [0, 0], [largest + 1, np.inf])


def test_bias_and_mean_squared_error_need_ten_elements():
    assert not judged(Q8, [12] * 9, [10] * 9)
    assert "bias of 10 elements is 2" in judged(Q8, [12] * 10, [10] * 10)
    assert "mean squared error of 10 elements is 4" in judged(Q8, [8, 12] * 5, [10] * 10)
    assert not judged(Q8, [9] * 10, [10] * 10)
    assert judged(Q8, [13], [10])


def test_the_bias_of_floats_is_relative_above_one():
    assert not judged(F32, [64.00004] * 10, [64] * 10)
    assert "bias" in judged(F32, [0.500004] * 10, [0.5] * 10)


def test_a_tenth_of_booleans_may_differ_rounded_up():
    assert not judged(B8, [1, 1] + [0] * 9, [0] * 11, STRICT)
    assert judged(B8, [1, 1, 1] + [0] * 8, [0] * 11, STRICT)


def test_int32_may_be_off_by_one():
    assert not judged(I32, [6] * 20, [5] * 20, STRICT)
    assert judged(I32, [7], [5], criteria.LARGE_GRAPH)


@pytest.mark.parametrize("type", [Q8, I32, B8])
def test_an_exact_device_is_allowed_nothing_but_float_error(type):
    assert judged(type, [1] + [0] * 99, [0] * 100, criteria.LARGE_GRAPH, exact=True)
    assert not judged(F32, [1.000001], [1], exact=True)


def test_a_wrong_shape_fails():
    assert "shape is [1], but [2]" in judged(F32, [1], [1, 1])
