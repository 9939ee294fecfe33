"""What recurrent operations share: optional parts, state, and passes over a sequence."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cached_property
from itertools import permutations
from typing import ClassVar, NamedTuple

import numpy as np

from nncli.model import Array, Lifetime, Shape, Type
from nncli.ops.arguments import F16, F32, FL3, FL4, Bool, Choice, Element, OneOf, Tail, Tensor
from nncli.ops.checks import check
from nncli.ops.common.extents import ExtentNames, ExtentNamesByTensor, Fitted
from nncli.ops.declaration import Kernel, Need, Rule, rule
from nncli.ops.violation import Violation

Tensors = Mapping[str, Array]  # by argument, without the omitted ones

FORWARD, BACKWARD = SIDES = ("fw_", "bw_")
TIME_MAJOR = Bool("time_major", default=False)
MERGE_OUTPUTS = Bool("merge_outputs", default=False)


class Nonlinearity(IntEnum):
    NONE = 0
    RELU = 1
    RELU1 = 2
    RELU6 = 3
    TANH = 4
    SIGMOID = 6


def sigmoid(x: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-x)))


NONLINEARITY = Choice("activation", among=Nonlinearity)
FUNCTIONS: Mapping[Nonlinearity, Callable[[Array], Array]] = {
    Nonlinearity.NONE: lambda x: x,
    Nonlinearity.RELU: lambda x: np.maximum(x, 0),
    Nonlinearity.RELU1: lambda x: x.clip(-1, 1),
    Nonlinearity.RELU6: lambda x: x.clip(0, 6),
    Nonlinearity.TANH: np.tanh,
    Nonlinearity.SIGMOID: sigmoid,
}


class CellInput(NamedTuple):
    """A tensor input, with its extents by name."""

    name: str
    layout: ExtentNames
    optional: bool = False

    def on(self, side: str) -> "CellInput":
        """This part of one direction of a bidirectional operation."""
        own = ("units", "outputs", "inputs") if side == BACKWARD else ("units", "outputs")
        layout = tuple(f"{side}{entry}" if entry in own else entry for entry in self.layout)
        return CellInput(side + self.name, layout, self.optional)


ONE_STEP = CellInput("x", ("batch", "inputs"))
SEQUENCE = CellInput("x", ("batch", "time", "inputs"))
AUX_SEQUENCE = CellInput("aux", ("batch", "time", "aux inputs"), optional=True)


def on_both_sides(*parts: CellInput) -> list[CellInput]:
    return [part.on(side) for side in SIDES for part in parts]


def tensors(parts: Iterable[CellInput], type: Type | str = "T") -> list[Tensor]:
    return [Tensor(p.name, type, rank=len(p.layout), optional=p.optional) for p in parts]


def layouts_of(*parts: CellInput) -> ExtentNamesByTensor:
    return {part.name: part.layout for part in parts}


class Dependency(NamedTuple):
    """If all of `given` are present, so is `needed`."""

    given: tuple[str, ...]
    needed: str

    def on(self, side: str) -> "Dependency":
        return Dependency(tuple(side + name for name in self.given), side + self.needed)


def all_or_none(*names: str) -> list[Dependency]:
    return [Dependency((given,), needed) for given, needed in permutations(names, 2)]


def presence(
    name: str, text: str, dependencies: Sequence[Dependency], sides: Sequence[str] = ("",)
) -> Rule:
    def check(op: Recurrent) -> None:
        for given, needed in (each.on(side) for side in sides for each in dependencies):
            if op.has(needed) is False and all(map(op.has, given)):
                raise Violation(f"{needed} is omitted, but is required with {' and '.join(given)}")

    return Rule(name, text, check)


class Recurrent(Fitted):
    _is_bound = False  # whether every input that will be omitted is known to be

    @cached_property
    def _lifetimes(self) -> dict[str, Lifetime]:
        return {argument.name: operand.lifetime for argument, operand in self.given}

    def has(self, name: str) -> bool | None:
        """Whether an optional input is given.

        None if it is a model input, which any run may omit.
        """
        lifetime = self._lifetimes.get(name, Lifetime.NO_VALUE)
        if lifetime is Lifetime.SUBGRAPH_INPUT and not self._is_bound:
            return None
        return lifetime is not Lifetime.NO_VALUE

    def likely_has(self, name: str) -> bool:
        """Like `has`, but takes an input of the model as given if its whole shape is declared."""
        operand = self.operand(name)
        if operand is None or operand.omitted:
            return False
        return operand.lifetime is not Lifetime.SUBGRAPH_INPUT or operand.dims is not None

    def aliases(self) -> dict[str | int, str]:
        """The named extents that must equal others, given which optional inputs are present."""
        return {}

    def actual_layouts(self) -> ExtentNamesByTensor:
        aliases = self.aliases()
        return {
            name: tuple(aliases.get(entry, entry) for entry in layout)
            for name, layout in self.layouts.items()
        }

    def multiply_accumulates(self) -> int:
        matrices = (
            value.size
            for value in self.tensors
            if value and value.rank == 2 and "batch" not in self.layouts[value.name]
        )
        return self.x.size // self.x.extent(-1) * sum(matrices)

    @abstractmethod
    def compute(self, given: Tensors) -> Sequence[Array]: ...

    def kernel(self) -> Kernel:
        self._is_bound = True
        for violation in check(self):
            raise violation
        return lambda *arrays: self.compute(self.by_name(arrays))


class Cell(Recurrent):
    """One time step, for the operations that take one step and for those that take many."""

    states: ClassVar[tuple[str, ...]]  # the inputs that a step replaces; the first is its output
    sides: ClassVar[tuple[str, ...]] = ("",)  # the prefix of each direction's input names

    def activate(self, x: Array) -> Array:
        return FUNCTIONS[self.activation](x)

    @abstractmethod
    def step(self, given: Tensors) -> Sequence[Array]:
        """The next `states`."""


def sequence_outputs(
    states: Sequence[CellInput], bidirectional: bool = False
) -> tuple[Element, ...]:
    y = Tensor("y", "T")
    final = on_both_sides(*states) if bidirectional else states
    return (
        OneOf((y,), (y, Tensor("bw_y", "T"))) if bidirectional else y,
        Tail(*(Tensor(f"{state.name}_out", "T") for state in final), since=FL4),
    )


class Unidirectional(Cell):
    """Steps through a sequence [batch, time, inputs], or [time, batch, inputs] if time_major."""

    types = {FL3: [F32, F16]}

    def actual_layouts(self) -> ExtentNamesByTensor:
        layouts = dict(super().actual_layouts())
        for name in layouts.keys() & {"x", "aux"} if self.time_major else ():
            batch, time, size = layouts[name]
            layouts[name] = time, batch, size
        return layouts

    def needs(self) -> Iterator[Need]:
        if getattr(self, f"{self.sides[0]}{self.states[0]}_out") is not None:
            yield Need(FL4, "returning the final state")

    def output_sizes(self) -> list[int]:
        return [getattr(self, side + self.states[0]).extent(1) for side in self.sides]

    def shape(self) -> list[Shape]:
        sequences = [(self.x.extent(0), self.x.extent(1), size) for size in self.output_sizes()]
        states = [getattr(self, side + name).shape for side in self.sides for name in self.states]
        return [*sequences, *states][: len(self.results)]

    def unroll(self, given: Tensors, backward: bool = False) -> list[Array]:
        """The output of every step, and then the final states."""
        current = dict(given)
        first = given[self.states[0]]
        y = np.empty((*given["x"].shape[:2], first.shape[1]), first.dtype)
        times = range(y.shape[0 if self.time_major else 1])
        for time in reversed(times) if backward else times:
            now = time if self.time_major else (slice(None), time)
            current.update({name: given[name][now] for name in ("x", "aux") if name in given})
            current.update(zip(self.states, self.step(current), strict=True))
            y[now] = current[self.states[0]]
        return [y, *(current[name] for name in self.states)]

    def compute(self, given: Tensors) -> Sequence[Array]:
        return self.unroll(given)[: len(self.results)]


class Bidirectional(Unidirectional):
    """Both cells weigh aux beside x. If aux has no weights, the backward cell reads it for x."""

    sides = SIDES
    aux_weights: ClassVar[str]  # one that is present whenever any is

    def aliases(self) -> dict[str | int, str]:
        aliases = super().aliases()
        has_aux, has_weights = self.has("aux"), self.has(FORWARD + self.aux_weights)
        if has_weights or has_aux is False:
            aliases[f"{BACKWARD}inputs"] = "inputs"
        elif has_aux and has_weights is False:
            aliases[f"{BACKWARD}inputs"] = "aux inputs"
        return aliases

    @rule
    def merged_output_count(self) -> None:
        """bw_y is left out exactly if merge_outputs is set; y then holds both, side by side."""
        count = len(self.results)
        if self.merge_outputs == (self.bw_y is not None):
            wanted = count - 1 if self.merge_outputs else count + 1
            raise Violation(
                f"has {count} outputs, but must have {wanted} "
                f"as merge_outputs is {str(self.merge_outputs).lower()}"
            )

    def output_sizes(self) -> list[int]:
        sizes = super().output_sizes()
        return [sum(sizes)] if self.merge_outputs else sizes

    def compute(self, given: Tensors) -> Sequence[Array]:
        forward, backward = (
            {name.removeprefix(side): array for name, array in given.items()} for side in SIDES
        )
        if "aux" in given and self.aux_weights not in forward:
            backward["x"] = given["aux"]
        fw_y, *fw_states = self.unroll(forward)
        bw_y, *bw_states = self.unroll(backward, backward=True)
        sequences = [np.concatenate([fw_y, bw_y], axis=2)] if self.merge_outputs else [fw_y, bw_y]
        return [*sequences, *fw_states, *bw_states][: len(self.results)]


def aux_weights_paired(name: str) -> Rule:
    dependencies = all_or_none(FORWARD + name, BACKWARD + name)
    dependencies.append(Dependency((FORWARD + name,), "aux"))
    text = "Weights for aux are given in both directions or in neither, and only with aux."
    return presence("aux_weights_paired", text, dependencies)
