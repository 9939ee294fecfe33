"""Breaks every operation in every way that its declaration says is wrong."""

import math
from dataclasses import replace

import numpy as np
import pytest

from nncli.errors import NnapiError
from nncli.graph import validate
from nncli.model import Lifetime, OperandType, constant
from nncli.ops import admission, bind, standard_operations
from nncli.ops.arguments import Choice, Parameter, Tensor
from nncli.ops.signature import expected_type
from tests.ops.examples import all_examples, run, with_inputs

EXAMPLES = all_examples()
each_example = pytest.mark.parametrize("example", EXAMPLES, ids=str)


class Subject:
    """A model of one operation, with ways to spoil it."""

    def __init__(self, example):
        self.model = example.model()
        self.graph = self.model.main
        (self.operation,) = self.graph.operations
        self.op = bind(self.graph, self.operation)
        self.inputs = [
            (argument, index, operand)
            for (argument, operand), index in zip(self.op.given, self.operation.inputs, strict=True)
            if operand.data is not None
        ]

    def with_operand(self, index, operand):
        operands = (*self.graph.operands[:index], operand, *self.graph.operands[index + 1 :])
        return replace(self.model, main=replace(self.graph, operands=operands))

    def with_edges(self, **edges):
        operations = (replace(self.operation, **edges),)
        return replace(self.model, main=replace(self.graph, operations=operations))


def assert_problem(model, rule, *phrases):
    problems = validate(model).problems
    messages = [problem.message for problem in problems if problem.rule == rule]
    assert any(all(str(p) in message for p in phrases) for message in messages), problems


def outcome(model, inputs=()):
    """The outputs, or None for a clean refusal. Any other exception or warning fails the test."""
    try:
        return run(model, inputs)
    except NnapiError as error:
        assert "Error:" not in error.message
        assert "the machine ran out" not in error.message
        return None


def assert_survives(model):
    """Spoilt in a way that may or may not be legal: early and late binding must agree."""
    if model.subgraphs:
        outcome(model)
        return
    main = model.main
    open_ended = [
        replace(o, shape=None) if o.lifetime is Lifetime.SUBGRAPH_OUTPUT and o.shape else o
        for o in main.operands
    ]
    model = replace(model, main=replace(main, operands=tuple(open_ended)))
    early, late = outcome(model), outcome(*with_inputs(model, forget_shapes=True))
    assert (early is None) == (late is None)
    for one, other in zip(early or (), late or (), strict=True):
        np.testing.assert_array_equal(one, other)


def test_all_106_operations_are_declared_and_have_examples():
    operations = standard_operations()
    assert [declaration.code for declaration in operations.values()] == list(range(106))
    assert {example.type for example in EXAMPLES} == set(operations)


@pytest.mark.parametrize("declaration", standard_operations().values(), ids=lambda d: d.name)
def test_every_operation_and_rule_is_described(declaration):
    assert declaration.__doc__
    assert all(rule.text for rule in declaration.all_rules)


def test_what_android_checks_early_is_declared():
    """The tables go by names, so a renamed input or rule would silently go unchecked."""
    operations = standard_operations()
    for type, inputs in admission.RANKED.items():
        assert set(inputs) <= operations[type].signature.arguments.keys(), type
    for type, rules in admission.RULES.items():
        assert set(rules) <= {rule.name for rule in operations[type].all_rules}, type


@each_example
def test_wrong_counts(example):
    subject = Subject(example)
    signature = subject.op.signature
    for side, forms in (("input", signature.forms), ("output", signature.output_forms)):
        edges = getattr(subject.operation, f"{side}s")
        for count in (0, len(edges) - 1, len(edges) + 1):
            if not any(form.takes(count) for form in forms):
                spoilt = subject.with_edges(**{f"{side}s": (edges * 2)[:count]})
                assert_problem(spoilt, f"{side}_count", f"has {count} {side}")


@each_example
def test_wrong_types(example):
    subject = Subject(example)
    for argument, index, operand in subject.inputs:
        if expected_type(argument, subject.op.match.row.types) is not None:
            stranger = constant(1, OperandType.UINT32)
            assert_problem(subject.with_operand(index, stranger), "type", "is UINT32")
        if not operand.type.is_tensor:
            continue
        for type in OperandType:
            if type.is_tensor and type is not operand.type and "CHANNEL" not in type.name:
                other = constant(np.ones(operand.shape), type, scale=float(type.is_quantized))
                assert_survives(subject.with_operand(index, other))


@each_example
def test_wrong_ranks(example):
    subject = Subject(example)
    for argument, index, operand in subject.inputs:
        if not operand.type.is_tensor or operand.channels:
            continue
        allowed = [argument.rank] if isinstance(argument.rank, int) else argument.rank
        for rank in (1, 2, 3, 4, 5, 9):
            dims = (*operand.shape, *[1] * rank)[: rank - 1]
            spoilt = subject.with_operand(
                index, operand.holding(operand.value().reshape(*dims, -1))
            )
            if allowed is not None and rank not in allowed:
                assert_problem(spoilt, "rank", argument.name, f"has rank {rank}")
            else:
                assert_survives(spoilt)


@each_example
def test_omitted_inputs(example):
    subject = Subject(example)
    for argument, index, operand in subject.inputs:
        omitted = replace(operand, data=None, lifetime=Lifetime.NO_VALUE)
        spoilt = subject.with_operand(index, omitted)
        if argument.optional:
            assert_survives(spoilt)
        else:
            assert_problem(spoilt, "required", argument.name)


def values_to_try(argument, operand):
    if operand.type.dtype.kind == "b":
        return [False, True]
    if operand.type.dtype.kind == "f":
        return [-1, 0, 1e-7, 6e4, math.inf, math.nan]
    beyond = [max(argument.among) + 1] if isinstance(argument, Choice) else []
    return [-(2**31), -5, -1, 0, 1, 2, 5, 2**31 - 1, *beyond]


@each_example
def test_parameter_ranges(example):
    subject = Subject(example)
    for argument, index, operand in subject.inputs:
        if not isinstance(argument, Parameter):
            continue
        for number in values_to_try(argument, operand):
            spoilt = subject.with_operand(index, operand.holding(np.full(operand.shape, number)))
            if argument.accepts(number):
                assert_survives(spoilt)
            else:
                assert_problem(spoilt, "range", argument.name)


@each_example
def test_mismatched_shapes(example):
    subject = Subject(example)
    for _, index, operand in subject.inputs:
        for axis in range(0 if operand.channels else len(operand.shape)):
            grown = np.concatenate([operand.value(), operand.value().take([0], axis)], axis)
            assert_survives(subject.with_operand(index, operand.holding(grown)))
    for index in subject.graph.outputs:
        operand = subject.graph.operands[index]
        if operand.shape and None not in operand.shape and not subject.model.subgraphs:
            wrong = replace(operand, shape=(operand.shape[0] + 1, *operand.shape[1:]))
            spoilt = subject.with_operand(index, wrong)
            assert_problem(spoilt, "output_shape", f"declared [{wrong.shape[0]}")


@each_example
def test_extreme_quantization(example):
    subject = Subject(example)
    for index, operand in enumerate(subject.graph.operands):
        if operand.type.is_quantized and not operand.channels:
            spoilt = subject.with_operand(index, replace(operand, zero_point=70_000))
            assert_problem(spoilt, "quantization", "zero point is 70000")
            for scale in (1e-38, operand.scale * 3, 1e38):
                assert_survives(subject.with_operand(index, replace(operand, scale=scale)))


@each_example
def test_extreme_data(example):
    subject = Subject(example)
    for argument, index, operand in subject.inputs:
        dtype = operand.type.dtype
        if not isinstance(argument, Tensor) or dtype.kind == "b" or example.type == "WHILE":
            continue
        if dtype.kind == "f":
            extremes = [0, np.finfo(dtype).max, -math.inf, math.nan]
        else:
            extremes = [np.iinfo(dtype).min, np.iinfo(dtype).max]
        for number in extremes:
            filled = operand.holding(np.full(operand.shape, number))
            assert_survives(subject.with_operand(index, filled))
