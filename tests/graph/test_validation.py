import math
from dataclasses import replace

import pytest

from nncli.graph import Builder, validate
from nncli.model import (
    ChannelQuantization,
    ExtensionCode,
    Lifetime,
    Model,
    Operand,
    OperandType,
    Operation,
    constant,
    tensor,
)
from nncli.ops.arguments import F16, F32, I32, Q8, Q8_CHANNEL, Q8_SIGNED, Q8_SYMM, Q16
from tests.graphs import branch, chain

# Operands: 0 x, 1 constant, 2 activation, 3 t0, 4 constant, 5 activation, 6 y.
GOOD = chain("ADD", "MUL").main


def problems(**changes):
    return validate(Model(replace(GOOD, **changes))).problems


def unused(operand):
    return replace(operand, lifetime=Lifetime.NO_VALUE)


def per_channel(shape, axis, *scales):
    return unused(tensor(Q8_CHANNEL, shape, channels=ChannelQuantization(axis, scales)))


@pytest.mark.parametrize(
    ("operand", "rule", "value"),
    [
        (unused(tensor(F32, [1], 0.5)), "quantization", "scale is 0.5"),
        (unused(tensor(I32, [1], -1)), "quantization", "scale is -1"),
        (unused(tensor(Q8, [1], 0)), "quantization", "scale is 0"),
        (unused(tensor(Q8, [1], 1e-60)), "quantization", "scale is 0"),
        (unused(tensor(Q8, [1], math.nan)), "quantization", "scale is nan"),
        (unused(tensor(Q8, [1], 1e60)), "quantization", "scale is inf"),
        (unused(tensor(Q8, [1], 1, 256)), "quantization", "0 to 255"),
        (unused(tensor(Q8_SIGNED, [1], 1, 128)), "quantization", "-128 to 127"),
        (unused(tensor(Q16, [1], 1, -1)), "quantization", "0 to 65535"),
        (unused(tensor(Q8_SYMM, [1], 1, 1)), "quantization", "zero point is 1"),
        (unused(tensor(F32, [1], extension_params=b"")), "quantization", "TENSOR_FLOAT32"),
        (unused(tensor(Q8_CHANNEL, [1])), "per_channel", "PER_CHANNEL"),
        (per_channel([1], 1, 1), "per_channel", "axis is 1"),
        (per_channel([2], 0, 1), "per_channel", "1 scales"),
        (per_channel([None], 0, 1), "per_channel", "[?]"),
        (per_channel([2], 0, 1, 0), "per_channel", "channel 1 is 0"),
        (unused(tensor(OperandType.INT32, [1])), "shape", "[1]"),
        (unused(tensor(F32, [])), "shape", "rank is 0"),
        (unused(tensor(F32, [0])), "shape", "[0]"),
        (unused(tensor(F32, [1] * 65)), "shape", "rank is 65"),
        (unused(tensor(F32, [65536, 65536, 256])), "shape", "4,398,046,511,104 bytes"),
        (unused(tensor(F32, [2**31, 2**31, 4])), "shape", "4,294,967,295"),
        (replace(constant([1.0]), data=b"abc"), "lifetime", "3 bytes"),
        (replace(constant([1.0]), shape=(None,)), "lifetime", "[?]"),
        (replace(constant([1.0]), data=None), "lifetime", "CONSTANT_COPY"),
        (unused(tensor(OperandType.SUBGRAPH)), "lifetime", "NO_VALUE"),
        (tensor(F32, [1]), "one_writer", "TEMPORARY_VARIABLE"),
        (replace(tensor(F32, [1]), lifetime=Lifetime.SUBGRAPH_INPUT), "input_list", "0 times"),
    ],
)
def test_even_an_unused_operand_is_checked(operand, rule, value):
    (problem,) = problems(operands=(*GOOD.operands, operand))
    assert (problem.operand, problem.rule) == (7, rule)
    assert value in problem.message


ADD, MUL = GOOD.operations


@pytest.mark.parametrize(
    ("changes", "rule"),
    [
        ({"operations": (MUL, ADD)}, "execution_order"),
        ({"operations": (replace(ADD, inputs=(6, 1, 2)), MUL)}, "execution_order"),
        ({"operations": (ADD, ADD, MUL)}, "one_writer"),
        ({"operations": (replace(ADD, outputs=(1,)), MUL)}, "one_writer"),
        ({"operations": (replace(ADD, inputs=(-1, 1, 2)), MUL)}, "operand_index"),
        ({"operations": (replace(ADD, type="AD"), MUL)}, "known_operation"),
        ({"operations": ()}, "not_empty"),
        ({"inputs": (0, 0)}, "input_list"),
        ({"outputs": (6, 0)}, "output_list"),
        ({"outputs": (6, 99)}, "operand_index"),
    ],
)
def test_structure(changes, rule):
    assert rule in [problem.rule for problem in problems(**changes)]


def test_every_problem_is_found_in_one_pass():
    operands = list(GOOD.operands)
    operands[2] = constant(9, OperandType.INT32)
    operands[4] = constant([1.0, 2, 3])
    found = problems(operands=(*operands, unused(tensor(Q8, [1]))))
    assert [problem.rule for problem in found] == ["quantization", "range", "broadcast"]


def test_a_problem_in_a_subgraph_names_it():
    broken = replace(GOOD, name="inner", operations=(ADD, replace(MUL, inputs=(3, 4))))
    (problem,) = validate(Model(GOOD, (broken,))).problems
    assert problem.place == 'subgraph 1 "inner", operation 1 MUL "y"'
    assert problem.rule == "input_count"


@pytest.mark.parametrize(
    ("table", "rule"),
    [
        ([("nodot", 1)], "extension_name"),
        ([("Upper.case", 1)], "extension_name"),
        ([("a.b", 0)], "extension_prefix"),
        ([("a.b", 0x8000)], "extension_prefix"),
        ([("a.b", 1), ("a.c", 1)], "extension_table"),
        ([("a.b", 1), ("a.b", 2)], "extension_table"),
    ],
)
def test_extension_table(table, rule):
    (problem,) = validate(Model(GOOD, extensions=tuple(table))).problems
    assert problem.rule == rule


def test_an_extension_operation_gets_no_signature_check():
    odd = Operation(ExtensionCode("any.thing", 7), (3, 3, 3, 3), (6,))
    result = validate(Model(replace(GOOD, operations=(ADD, odd))))
    assert (result.valid, result.feature_level) == (True, 3)


def single(type, operand_type, shape=(2,)):
    b = Builder()
    x = b.input("x", operand_type, shape)
    return b.model(b.add(type, x, x))


@pytest.mark.parametrize(
    ("model", "level", "cause"),
    [
        (chain("ADD"), 1, "operation 0 ADD"),
        (chain("ADD", "DIV"), 2, 'operation 1 DIV "y": DIV'),
        (single("ADD", F16), 3, "ADD of TENSOR_FLOAT16"),
        (single("ADD", F32, None), 3, "a tensor of unknown rank"),
        (single("ADD", I32), 4, "ADD of TENSOR_INT32"),
        (branch(GOOD, GOOD), 4, "operation 0 IF"),
    ],
)
def test_lowest_feature_level(model, level, cause):
    result = validate(model)
    assert result.feature_level == level
    assert cause in result.level_set_by
    assert validate(model, level).valid
    if level > 1:
        problem = validate(model, level - 1).problems[0]
        assert problem.rule == "feature_level"
        assert f"level {level}" in problem.message


def test_shapes_are_inferred_through_the_graph():
    unknown = [replace(o, shape=None) if i in (3, 6) else o for i, o in enumerate(GOOD.operands)]
    inferred = validate(Model(replace(GOOD, operands=tuple(unknown)))).model.main
    assert inferred.operands[6].shape == (2,)


def test_a_condition_must_be_declared_with_its_shape():
    b = Builder()
    x = b.input("x", F32, [1])
    (condition,) = b.operation("LESS", [x, x], [tensor(OperandType.TENSOR_BOOL8)])
    cond, body = b.graph(condition), chain("ADD", shape=[1]).main
    b = Builder()
    graphs = [
        Operand(OperandType.SUBGRAPH, (), Lifetime.SUBGRAPH, subgraph=g) for g in (cond, body)
    ]
    (y,) = b.operation("WHILE", [*graphs, b.input("x", F32, [1])], [tensor(F32, [1])])
    (problem,) = validate(Model(b.graph(y))).problems
    assert problem.rule == "cond_gives_one_boolean"


def test_a_subgraph_that_nothing_runs_sets_no_level():
    validation = validate(Model(chain("ADD").main, (chain("POW").main,)), feature_level=1)
    assert (validation.valid, validation.feature_level) == (True, 1)
