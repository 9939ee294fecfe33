"""Rules: each replaces one operation with others that compute the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import cached_property, partial
from typing import Any, NamedTuple

from nncli.graph import Builder, Ref
from nncli.graph.builder import RuleBroken
from nncli.graph.extraction import COMPUTED
from nncli.graph.finishing import finish
from nncli.graph.steps import stepped_operands
from nncli.graph.widening import standard_or_widened
from nncli.model import (
    EXTRA_EXTENSION,
    Dims,
    ExtensionCode,
    Graph,
    Lifetime,
    Operand,
    OperandType,
    Operation,
    agree,
)
from nncli.ops import (
    STANDARD,
    Op,
    Trait,
    Unknown,
    Violation,
    bind,
    check,
    extra,
    has_trait,
    standard_operation,
)
from nncli.ops.arguments import Parameter
from nncli.rewrite.editing import as_temporary, pruned

PREVIEWED_FROM = 3  # layers in one replacement


class Inexpressible(Exception):
    """An operation cannot be written in the form that was asked for. The message says why."""


class NeedsSizes(Inexpressible):
    """The cause is a rank or an extent that only a run tells."""


# What building a replacement raises when the replacement does not fit the operation.
DOES_NOT_FIT = (Inexpressible, RuleBroken, Unknown, Violation)


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Inexpressible(reason)


def require_known(condition: object, what: str) -> None:
    if not condition:
        raise NeedsSizes(f"{what} is not known before a run")


def dims_of(value: Ref | Operand) -> Dims:
    dims = (value.operand if isinstance(value, Ref) else value).dims
    if dims is None:
        raise NeedsSizes("a shape is not known before a run")
    return dims


def is_float(operand: Operand) -> bool:
    return isinstance(operand.type, OperandType) and operand.type.dtype.kind == "f"


class Fidelity(IntEnum):
    """How closely a rewrite keeps the results. Reports call the first two exact."""

    IDENTICAL = 0
    ROUNDING = 1  # the same arithmetic in another order, so floats may round differently
    APPROXIMATE = 2


class Change(NamedTuple):
    """One rewrite of one operation."""

    rewrite: str
    fidelity: Fidelity
    operation: str = ""  # its type
    name: str = ""
    rule: str | None = None  # the `id` of the rule that made it, if one did


@dataclass
class Site:
    """An operation that is being replaced, and the builder of its replacement."""

    builder: Builder
    op: Op
    tensors: list[Ref]
    parameters: dict[str, Any]
    outputs: list[Operand]  # what the replacement must write
    # The tensors as the source has them. They differ from those above only where int64 has become
    # int32, or a rank above 4 has been reduced; see storage.py.
    source_tensors: list[Operand]
    source_outputs: list[Operand]
    largest: Mapping[Ref, float] = field(default_factory=dict)  # bounds on integers' magnitudes

    # Whether FLOOR, a comparison or a cast to integers reads the result, so its last bit counts.
    is_stepped: Callable[[], bool] = lambda: False

    @property
    def type(self) -> str:
        return self.op.name

    @property
    def x(self) -> Ref:
        return self.tensors[0]

    @property
    def y(self) -> Operand:
        return self.outputs[0]

    def again(self, *tensors: Ref | Operand, like: Operand | None = None, **changes: Any) -> Ref:
        """The same operation on other tensors. Its result is like `like`, or like the source's."""
        output = as_temporary(like or self.y, shape=None)
        type = (
            self.type
            if standard_operation(self.type)
            else ExtensionCode(EXTRA_EXTENSION, self.op.code)
        )
        return self.builder.add(type, *tensors, output=output, **(self.parameters | changes))


Results = Ref | Sequence[Ref]


@dataclass(frozen=True)
class Rule:
    id: str  # its function's name, which stays when the wording changes
    name: str  # as reports show it
    types: tuple[str, ...]
    build: Callable[[Site], Results]
    fidelity: Fidelity
    takes_new_forms: bool = False  # it handles the tensors that storage.py has changed
    takes_widened: bool = False  # it is right for the `extra.WIDENED` operation of its name too
    may_exceed: tuple[str, ...] = ("type",)  # which of NNAPI's limits, for further rules to mend

    def change(self, graph: Graph, operation: Operation) -> Change:
        fidelity = self.fidelity
        if fidelity is Fidelity.ROUNDING and not is_float(graph.operands[operation.outputs[0]]):
            fidelity = Fidelity.IDENTICAL
        return Change(self.name, fidelity, operation.type_name, operation.name, self.id)

    def takes(self, type: str | ExtensionCode) -> bool:
        """`type` is that of a declared operation."""
        name = type if isinstance(type, str) else STANDARD.declaration(type).name
        if type == extra.WIDENED.get(name) and not (self.takes_widened or self.takes_new_forms):
            return False
        return not self.types or name in self.types

    def of_sizes(self, *sizes: int) -> list["Rule"]:
        """One rule for each value of the `size` that `build` takes, to be tried in turn."""
        build: Callable[..., Results] = self.build
        return [replace(self, build=partial(build, size=size)) for size in sizes]


def rule(
    name: str, *types: str, fidelity: Fidelity = Fidelity.IDENTICAL, **takes: Any
) -> Callable[[Callable[..., Results]], Rule]:
    """Makes a function of a `Site` a rule for these operations, or for all if none is named."""
    return lambda build: Rule(build.__name__, name, types, build, fidelity, **takes)


class Replacement(NamedTuple):
    fragment: Graph  # its outputs stand for the operation's
    inputs: list[int]  # the operand that each of its inputs stands for


class _Widening(Builder):
    """Adds the widened operation where a rule exceeds the limits of NNAPI that it may exceed.

    Once a rule turns out to repeat a layer, `preview` is shown the first one with what it reads.
    """

    def __init__(self, rule: Rule, preview: Callable[[Graph], object] | None) -> None:
        super().__init__()
        self._beyond, self._preview = rule.may_exceed, preview
        self._layers: list[Ref] = []

    def add_many(
        self, type: str | ExtensionCode, /, *tensors: Any, **named: Any
    ) -> tuple[Ref, ...]:
        named.setdefault("reason", "")  # the search compares refusals, so they must not vary
        results = standard_or_widened(
            super().add_many, type, *tensors, beyond=self._beyond, **named
        )
        # No fold merges a sum with what follows it, so the whole replacement will hold this part.
        if self._preview and has_trait(type, Trait.SUMS):
            self._layers.append(results[0])
            if len(self._layers) == PREVIEWED_FROM and (part := self._up_to(self._layers[0])):
                self._preview(part)
        return results

    def _up_to(self, result: Ref) -> Graph | None:
        """What computes a result. None if it is a constant, or has a rank that only a run tells."""
        part = finish(pruned(self.draft(result)))
        reads_input = any(index in part.inputs for o in part.operations for index in o.inputs)
        return part if reads_input and _has_ranks(part) else None


def _has_ranks(graph: Graph) -> bool:
    return all(operand.shape is not None for operand in graph.operands)


@dataclass(frozen=True)
class Subject:
    """An operation that rules are tried on."""

    graph: Graph
    operation: Operation
    largest: Mapping[int, float] = field(default_factory=dict)  # bounds on integers' magnitudes
    stored: Mapping[int, Operand] = field(default_factory=dict)  # those whose type or rank changes

    @cached_property
    def op(self) -> Op:
        op = bind(self.graph, self.operation)
        require(not check(op), "it is not valid")
        return op


def replacement(
    subject: Subject, rule: Rule, preview: Callable[[Replacement], object] | None = None
) -> Replacement:
    """What the rule makes of an operation. Raises `Inexpressible` if it does not fit.

    `preview` sees the start of a long replacement, and may end it by raising.
    """
    graph, operation = subject.graph, subject.operation
    stored, largest = subject.stored, subject.largest
    read: list[int] = []
    builder = _Widening(rule, preview and (lambda part: preview(Replacement(part, read))))
    refs: dict[int, Ref] = {}
    for index in dict.fromkeys(operation.inputs):
        operand = stored.get(index, graph.operands[index])
        if operand.lifetime in COMPUTED:
            operand = as_temporary(operand, lifetime=Lifetime.SUBGRAPH_INPUT)
            read.append(index)
        refs[index] = builder.operand(operand)
    try:
        op = subject.op
        tensors = [i for argument, i in op.input_indexes if not isinstance(argument, Parameter)]
        parameters = {
            argument.name: refs[i] if argument.name in op.pending else getattr(op, argument.name)
            for argument, i in op.input_indexes
            if isinstance(argument, Parameter)
        }
        site = Site(
            builder,
            op,
            [refs[index] for index in tensors],
            parameters,
            [as_temporary(stored.get(i, graph.operands[i])) for i in operation.outputs],
            graph.select(tensors),
            graph.select(operation.outputs),
            {refs[index]: largest[index] for index in refs if index in largest},
            lambda: not stepped_operands(graph).isdisjoint(operation.outputs),
        )
        built = rule.build(site)
        results = zip([built] if isinstance(built, Ref) else built, site.outputs, strict=True)
        fragment = builder.graph(*(_written(builder, *pair) for pair in results))
        # A rank that only a run tells could break a limit that the source operation did not have.
        require_known(_has_ranks(fragment), "a rank")
    except Unknown as unknown:
        raise NeedsSizes(str(unknown)) from None
    except (RuleBroken, Violation) as broken:
        raise Inexpressible(str(broken)) from None
    return Replacement(fragment, read)


def quantization_of(operand: Operand) -> tuple[object, ...]:
    return operand.type, operand.scale, operand.zero_point, operand.channels


def _written(builder: Builder, result: Ref, wanted: Operand) -> Ref:
    """A graph's output must be written by an operation, so an input or a constant is copied."""
    fits = quantization_of(result.operand) == quantization_of(wanted)
    require(fits and agree(result.operand.shape, wanted.shape), "its result has another type")
    if result.operand.lifetime is Lifetime.TEMPORARY_VARIABLE:
        return result
    if wanted.type is OperandType.TENSOR_INT32 or wanted.type is OperandType.TENSOR_BOOL8:
        return builder.add("CAST", result, output=wanted)
    return builder.add("RESHAPE", result, new_shape=dims_of(result))
