"""Worked examples of single operations. The generic tests break each one in every way."""

import pkgutil
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np

import nncli
from nncli import container
from nncli.checking.tolerance import EXACT, Tolerance, android_tolerance, mismatch
from nncli.graph import Builder
from nncli.model import Lifetime, Operand, constant


@dataclass
class Example:
    """`tensors` and `named` are as `Builder.add` takes them.

    A quantized or float16 tensor is given as `constant(values, type, scale=..., zero_point=...)`.
    `expected` is one result in the same way, or a tuple of them. Integers must match exactly,
    floats within Android's tolerance.
    """

    type: str
    tensors: list[Any]
    expected: Any
    named: dict[str, Any] = field(default_factory=dict)
    label: str = ""
    tolerance: Tolerance | None = None

    def __str__(self):
        return f"{self.type}-{self.label}" if self.label else self.type

    @property
    def results(self):
        listed = self.expected if isinstance(self.expected, tuple) else (self.expected,)
        return [r if isinstance(r, Operand) else constant(r) for r in listed]

    def model(self):
        """With constant inputs, and outputs whose shapes are inferred."""
        b = Builder()
        blank = {"shape": None, "data": None, "lifetime": Lifetime.TEMPORARY_VARIABLE}
        outputs = [
            replace(r, **blank | ({"shape": ()} if r.shape == () else {})) for r in self.results
        ]
        return b.model(*b.add_many(self.type, *self.tensors, outputs=outputs, **self.named))


def with_inputs(model, chosen=lambda operand: True, forget_shapes=False):
    """The model with its chosen constants as inputs, and their values."""
    main = model.main
    indexes = [i for i, o in enumerate(main.operands) if o.data is not None and chosen(o)]
    operands = list(main.operands)
    for index in indexes:
        shape = operands[index].shape
        if forget_shapes and not operands[index].channels:
            shape = (None,) * len(shape)
        operands[index] = replace(
            operands[index], data=None, lifetime=Lifetime.SUBGRAPH_INPUT, shape=shape
        )
    graph = replace(main, operands=tuple(operands), inputs=tuple(indexes))
    return replace(model, main=graph), [main.operands[index].value() for index in indexes]


def run(model, inputs=()):
    reloaded = container.decode(container.dumps(model))
    compiled = nncli.compile(reloaded, ["nnapi-reference"], max_memory=2**26)
    return list(compiled.run(inputs).values())


def check_example(example):
    """With everything constant, and again with shapes and parameters that arrive at run time."""
    model = example.model()
    late = with_inputs(model, forget_shapes=example.type not in ("CAST", "IF", "WHILE"))
    for outputs in (run(model), run(*late)):
        for actual, result in zip(outputs, example.results, strict=True):
            expected = result.value()
            is_float = np.issubdtype(expected.dtype, np.floating)
            tolerance = android_tolerance(model, expected) if is_float else EXACT
            assert actual.dtype == expected.dtype
            found = mismatch(actual, expected, example.tolerance or tolerance)
            assert found is None, found.message


def all_examples():
    modules = pkgutil.iter_modules([str(Path(__file__).parent / "families")], "tests.ops.families.")
    return [e for module in modules for e in getattr(import_module(module.name), "EXAMPLES", ())]
