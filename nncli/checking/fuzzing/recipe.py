"""The steps from which a random graph can be built again, and what building them gives."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from itertools import chain
from typing import NamedTuple

from nncli.checking.fuzzing.choices import Draw
from nncli.graph import Builder, Ref
from nncli.model import (
    EXTRA_EXTENSION,
    TENSOR_INT64,
    Array,
    ExtensionCode,
    Graph,
    Lifetime,
    Operand,
    Type,
)
from nncli.ops import EXTRA, Catalog, Extension, Op, Value, extra
from nncli.ops.catalog import extra_operations
from nncli.ops.numerics.quantization import dequantize
from nncli.ops.signature import TypeRow

Key = tuple[int, str]  # the seed of the step that made a tensor, and its name there


class Kind(NamedTuple):
    """An operation with one of its permitted combinations of types."""

    operation: str  # that of an extension is written EXTENSION:NAME
    row_index: int
    extensions: tuple[Extension, ...] = ()  # the one that declares it, unless it is standard

    @property
    def declaration(self) -> type[Op]:
        return Catalog(self.extensions).declaration(self.code)

    @property
    def code(self) -> str | ExtensionCode:
        """The operation's type, as a graph stores it."""
        return Catalog(self.extensions).operation_named(self.operation)

    @property
    def is_extra(self) -> bool:
        """Whether it is an operation of nncli's own extension."""
        return self.operation.startswith(f"{EXTRA_EXTENSION}:")

    @property
    def row(self) -> TypeRow:
        return self.declaration.signature.rows[self.row_index]

    @property
    def main_type(self) -> Type | None:
        """The type of the main input, or None if it may be any type."""
        return self.row.types.get("T")


def kinds_of(operation: str, extensions: Sequence[Extension] = ()) -> list[Kind]:
    """Lists an operation's kinds, except those with extension types, which cannot be generated."""
    own = tuple(e for e in extensions if e.name == operation.rpartition(":")[0])
    signature = Kind(operation, 0, own).declaration.signature
    fixed = [argument.type for argument in signature.arguments.values()]
    return [
        Kind(operation, index, own)
        for index, row in enumerate(signature.rows)
        if not any(map(_is_foreign, (*fixed, *row.types.values())))
    ]


def _is_foreign(type: object) -> bool:
    return isinstance(type, ExtensionCode) and type != TENSOR_INT64


def fuzzed_extra() -> Extension:
    """nncli's own extension, with those of its operations that have a result to compare."""
    left_out = (extra.FAIL.code, extra.DETECTION_POSTPROCESSING.code)
    operations = (op for code, op in extra_operations().items() if code not in left_out)
    return replace(EXTRA, operations=tuple(operations))


class Role(Enum):
    INPUT = auto()
    CONSTANT = auto()
    RESULT = auto()


@dataclass(frozen=True, eq=False)
class Sample:
    """A tensor with the value that it has on the reference."""

    key: Key
    operand: Operand  # its type, shape and quantization only
    value: Array
    role: Role
    # The value that a device which rounds differently might get. None if every device must get
    # `value`.
    nearby: Array | None = None
    may_feed: bool = True  # whether another operation may read it
    is_compared: bool = True

    @property
    def type(self) -> Type:
        return self.operand.type

    @property
    def real(self) -> Array:
        return dequantize(self.value, Value("", self.operand))

    @property
    def quantization(self) -> tuple[float, int]:
        return self.operand.scale, self.operand.zero_point


@dataclass(frozen=True)
class RecipeStep:
    """One operation. It keeps the tensors that it read, so it needs no other step to be built."""

    kind: Kind
    seed: int
    draws: Mapping[str, Draw] | None = None  # None until they are made
    samples: Mapping[str, Sample] = field(default_factory=dict)  # by argument, results too
    bodies: Mapping[str, tuple["RecipeStep", ...]] = field(default_factory=dict)  # of IF and WHILE
    parameters: Mapping[str, object] = field(default_factory=dict)  # for reports only
    keeps_end: bool = False  # if a tensor shrinks, keep its last values instead of its first


Recipe = tuple[RecipeStep, ...]


def every_step(steps: Iterable[RecipeStep]) -> list[RecipeStep]:
    """Lists the steps at every depth, except the two that count a loop's iterations."""
    return [each for step in steps for each in (step, *every_step(chain(*step.bodies.values())))]


class TypedOperation(NamedTuple):
    """An operation with the types that it was given."""

    operation: str
    types: tuple[str, ...]  # those of its row, each once; for IF and WHILE, the one that it carries


def uses_in(recipe: Recipe) -> list[TypedOperation]:
    def use(step: RecipeStep) -> TypedOperation:
        first = step.samples.get("xs[0]") or next(iter(step.samples.values()))
        types = step.kind.row.types.values() or [first.type]
        return TypedOperation(step.kind.operation, tuple(dict.fromkeys(map(str, types))))

    return list(map(use, every_step(recipe)))


@dataclass(frozen=True)
class BuiltStep:
    """A step that has been built and run on the reference."""

    step: RecipeStep
    inputs: Sequence[Sample | Operand]
    results: Sequence[Sample]
    is_exposed: bool = False  # its results are outputs even where other operations read them

    @property
    def reads(self) -> list[Sample]:
        return [given for given in self.inputs if isinstance(given, Sample)]


def recipe_of(nodes: Iterable[BuiltStep]) -> Recipe:
    return tuple(node.step for node in nodes)


def free_inputs(nodes: Sequence[BuiltStep]) -> list[Sample]:
    """What the nodes read, apart from constants and one another's results."""
    written = {result for node in nodes for result in node.results}
    read = dict.fromkeys(sample for node in nodes for sample in node.reads)
    return [s for s in read if s.role is not Role.CONSTANT and s not in written]


def outputs_of(nodes: Sequence[BuiltStep]) -> list[Sample]:
    read = {sample for node in nodes for sample in node.reads}
    return [r for node in nodes for r in node.results if node.is_exposed or r not in read]


# Given a step, its inputs and the tensors so far, gives the inputs and results to write it with.
Adjuster = Callable[
    [Builder, BuiltStep, list[Ref | Operand], Mapping[Sample, Ref]],
    tuple[list[Ref | Operand], list[Operand]],
]


def assemble(
    nodes: Sequence[BuiltStep],
    inputs: Sequence[Sample],
    outputs: Sequence[Sample],
    name: str = "",
    adjust: Adjuster | None = None,
) -> Graph:
    builder = Builder(name)
    refs = {sample: add_input(builder, sample) for sample in inputs}

    def resolved(given: Sample | Operand) -> Ref | Operand:
        if isinstance(given, Operand):
            return given
        return refs.get(given) or given.operand.holding(given.value)

    for node in nodes:
        read, results = [*map(resolved, node.inputs)], [result.operand for result in node.results]
        if adjust:
            read, results = adjust(builder, node, read, refs)
        kind = node.step.kind
        label = kind.declaration.name if kind.extensions else ""
        written = builder.operation(kind.code, read, results, label=label)
        refs.update(zip(node.results, written, strict=True))
    return builder.graph(*(refs[sample] for sample in outputs))


def add_input(builder: Builder, sample: Sample) -> Ref:
    return builder.operand(replace(sample.operand, lifetime=Lifetime.SUBGRAPH_INPUT))
