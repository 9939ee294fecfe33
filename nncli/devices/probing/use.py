"""One use of an operation, alone in a graph, from which nearby ones can be made."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nncli.graph import validate
from nncli.model import Graph, Lifetime, Model, Operand, OperandType, Operation, constant
from nncli.ops import Op, Tensor, bind
from nncli.ops.arguments import Argument, Parameter
from nncli.ops.checks import essential_input_count
from nncli.ops.signature import expected_type

Pair = tuple[Argument, Operand]


@dataclass(frozen=True, eq=False)
class Use:
    """Each method that changes a use gives None if the result is not valid at `level`."""

    graph: Graph
    level: int

    @cached_property
    def op(self) -> Op:
        return bind(self.graph, self.graph.operations[0])

    @cached_property
    def results(self) -> list[Pair]:
        return list(zip(self.op.match.outputs, (y.operand for y in self.op.results), strict=True))

    @cached_property
    def inputs(self) -> list[Pair]:
        """The tensors that it reads."""
        return [(a, x) for a, x in self.op.given if isinstance(a, Tensor) and not x.omitted]

    @cached_property
    def tensors(self) -> list[Pair]:
        return self.inputs + self.results

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """The value of each parameter that is given as a constant."""
        return {
            argument.name: getattr(self.op, argument.name)
            for argument, operand in self.op.given
            if isinstance(argument, Parameter) and operand.data is not None
        }

    def rebuilt(self, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> "Use | None":
        """The same operation on other operands. The outputs keep their shapes if these fit."""
        op = type(self.op)(inputs, outputs)
        read = [_nameless(x, Lifetime.SUBGRAPH_INPUT) for x in inputs[: essential_input_count(op)]]
        numbers = tuple(range(len(read) + len(outputs)))
        operation = Operation(op.name, numbers[: len(read)], numbers[len(read) :])
        fed = tuple(n for n, x in enumerate(read) if x.lifetime is Lifetime.SUBGRAPH_INPUT)
        written = [_nameless(y, Lifetime.SUBGRAPH_OUTPUT) for y in outputs]
        for results in (written, [replace(y, shape=None) for y in written]):
            graph = Graph((*read, *results), (operation,), fed, operation.outputs)
            if validation := validate(Model(graph), self.level):
                return Use(validation.model.main, self.level)
        return None

    def edited(
        self,
        edit: Callable[[Argument, Operand], Operand] = lambda _, operand: operand,
        parameters: Mapping[str, Any] | None = None,
    ) -> "Use | None":
        """Passes each operand through `edit`, and sets parameters.

        It moves to another of the declared forms if its own lacks one of these parameters.
        """
        parameters, given = parameters or {}, self.op.given
        if absent := parameters.keys() - {argument.name for argument, _ in given}:
            given = self._in_form_with(absent)
        inputs = [
            self._parameter(argument, parameters[argument.name])
            if argument.name in parameters
            else edit(argument, operand)
            for argument, operand in given
        ]
        return self.rebuilt(inputs, [edit(*pair) for pair in self.results])

    def _in_form_with(self, names: set[str]) -> list[Pair]:
        present = {argument.name: operand for argument, operand in self.op.given}
        forms = [
            {argument.name: argument for argument in form.arguments}
            for form in self.op.signature.forms
        ]
        arguments = max(
            (form for form in forms if form.keys() >= names),
            key=lambda form: (len(form.keys() & present.keys()), -len(form)),
        )
        return [
            (argument, present.get(name) or self._parameter(argument, plainest(argument)))
            for name, argument in arguments.items()
        ]

    def _parameter(self, argument: Argument, value: Any) -> Operand:
        return constant(value, expected_type(argument, self.op.match.row.types))


def plainest(argument: Argument) -> Any:
    """A parameter's default, or else its least value."""
    default, least = getattr(argument, "default", None), getattr(argument, "min", None)
    choices = list(getattr(argument, "among", ()))
    return next(value for value in (default, least, *choices, 1) if value is not None)


def filled(operand: Operand) -> Operand:
    """The operand as a constant of ones, or of zeros if it may hold indexes."""
    assert isinstance(operand.type, OperandType) and operand.dims is not None
    value = operand.type is not OperandType.TENSOR_INT32
    return operand.holding(np.full(operand.dims, value, operand.type.dtype))


def at_run_time(operand: Operand) -> Operand:
    return replace(operand, data=None, lifetime=Lifetime.SUBGRAPH_INPUT)


def resized(operand: Operand, shape: Sequence[int | None]) -> Operand:
    if tuple(shape) == operand.shape:
        return operand
    channels = operand.channels
    if channels and channels.axis < len(shape):
        channels = replace(channels, scales=channels.scales[:1] * (shape[channels.axis] or 1))
    changed = replace(operand, shape=tuple(shape), channels=channels)
    if operand.data is None:
        return changed
    return at_run_time(changed) if changed.dims is None else filled(changed)


def _nameless(operand: Operand, role: Lifetime) -> Operand:
    """`role` is its lifetime, unless it is a constant or omitted."""
    x = operand
    lifetime = x.lifetime if x.data is not None or x.omitted else role
    return Operand(x.type, x.shape, lifetime, "", x.scale, x.zero_point, x.channels, data=x.data)
