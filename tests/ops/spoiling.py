"""Varying a worked example."""

from dataclasses import replace

import pytest

from nncli.errors import OpFailed
from nncli.graph.builder import RuleBroken
from tests.ops.examples import run


def changed(example, **named):
    return replace(example, named=example.named | named)


def variant(example, label, expected, **named):
    return replace(changed(example, **named), label=label, expected=expected)


def assert_invalid(example, rule):
    with pytest.raises(RuleBroken) as refusal:
        example.model()
    assert refusal.value.violation.rule == rule, refusal.value


def assert_fails_to_run(example, message):
    model = example.model()
    with pytest.raises(OpFailed, match=message):
        run(model)
