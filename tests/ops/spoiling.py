"""Varying a worked example."""

from contextlib import contextmanager
from dataclasses import replace

import pytest

from nncli.errors import OpFailed
from nncli.graph.builder import RuleBroken
from tests.ops.examples import run


def changed(example, **named):
    return replace(example, named=example.named | named)


def variant(example, label, expected, **named):
    return replace(changed(example, **named), label=label, expected=expected)


@contextmanager
def breaking(rule, *values):
    """The block must add an operation that breaks this rule, whose message gives these values."""
    with pytest.raises(RuleBroken) as refusal:
        yield refusal
    assert refusal.value.violation.rule == rule, refusal.value
    assert all(value in refusal.value.message for value in values), refusal.value


def assert_invalid(example, rule, *values):
    with breaking(rule, *values):
        example.model()


def assert_fails_to_run(example, message):
    model = example.model()
    with pytest.raises(OpFailed, match=message):
        run(model)
