"""The base of every operation's declaration. An instance is one use of it in a graph."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from inspect import getdoc
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

from nncli.model import Array, FeatureLevel, Lifetime, Operand, Shape
from nncli.model.extents import LARGEST_EXTENT
from nncli.ops.arguments import (
    Argument,
    Element,
    Image,
    Many,
    Parameter,
    Sizes,
    Subgraph,
    Tensor,
)
from nncli.ops.signature import Signature, TypeTable
from nncli.ops.traits import Accuracy, Trait
from nncli.ops.value import Value
from nncli.ops.violation import Unknown, Violation

# Takes the tensor inputs in order, None for an omitted one. Returns one array, or a sequence of
# them if the declaration allows more than one output. It must not modify its inputs.
Kernel = Callable[..., Any]


class Need(NamedTuple):
    """A feature level, and the reason why it is needed."""

    level: FeatureLevel
    cause: str


class OtherAnswer(NamedTuple):
    """What another build of Android may compute: each element lies between two kernels' results."""

    cause: str
    low: Kernel
    high: Kernel


@dataclass(frozen=True)
class Rule:
    """A condition beyond counts, types, ranks and ranges. `check` raises a `Violation`."""

    name: str
    text: str
    check: Callable[[Any], None]
    # The rule is about what the model declares. Only validation checks it, and on the operands as
    # they are written: shape inference, partitioning and running all change what it looks at.
    as_declared: bool = False


def rule(check: Callable[[Any], None]) -> Rule:
    """Makes a function or method a rule. Its docstring goes into the operation reference."""
    return Rule(check.__name__, " ".join((getdoc(check) or "").split()), check)


def declared_rule(check: Callable[[Any], None]) -> Rule:
    """Like `rule`, for a rule with `as_declared` set."""
    return replace(rule(check), as_declared=True)


class Op(ABC):
    """Arguments are attributes by name: a `Value` for a tensor, a number for a parameter.

    Rules and `shape` run at validation. One that touches something not yet known is dropped
    there, and runs again with the real values at run time, so it needs no code for that case.
    """

    name: ClassVar[str]
    code: ClassVar[int]
    inputs: ClassVar[tuple[Element, ...]]
    outputs: ClassVar[tuple[Element, ...]] = (Tensor("y", "T"),)
    types: ClassVar[TypeTable]  # a column for each type variable, in order of first appearance
    rules: ClassVar[tuple[Rule, ...]] = ()  # in addition to those inherited, and to `@rule` methods
    accepts_empty: ClassVar[bool] = False  # whether a tensor input may have no elements
    # Each result follows from the inputs' elements at its place, once those are broadcast.
    is_elementwise: ClassVar[bool] = False
    traits: ClassVar[Trait] = Trait.NONE
    accuracy: ClassVar[Accuracy] = Accuracy.RELAXED
    pole: ClassVar[str | None] = None  # the input whose 0 can give infinity
    open_results: ClassVar[Mapping[str, str]] = {}  # those that may have any value, with the cause

    signature: ClassVar[Signature]
    all_rules: ClassVar[tuple[Rule, ...]]

    x: Value
    y: Value

    @abstractmethod
    def shape(self) -> Shape | list[Shape]:
        """The output's shape, or a list of all outputs'. None marks what depends on the data."""

    @abstractmethod
    def kernel(self) -> Kernel:
        """Called once every shape and parameter is known; returns the function that runs."""

    def needs(self) -> Iterator[Need]:
        """Feature levels that this use needs beyond those of its types and trailing arguments."""
        return iter(())

    def android_faults(self) -> Iterator[Violation]:
        """Ways in which this valid use fails on Android's own CPU, or has `WrongResults` there."""
        return iter(())

    def other_answers(self) -> Iterator[OtherAnswer]:
        """Results that are as right as the kernel's."""
        return iter(())

    def multiply_accumulates(self) -> int:
        return 0

    def most_found(self) -> int:
        """A bound on the extent that `shape` leaves to the data."""
        return LARGEST_EXTENT

    def scratch_bytes(self) -> int:
        """Memory of the kernel's own that parameters can make far larger than its tensors."""
        return 0

    def __init__(
        self,
        inputs: Sequence[Operand],
        outputs: Sequence[Operand],
        indexes: Sequence[int] = (),
        is_imported: bool = False,
    ) -> None:
        """`indexes` are the inputs' operand indexes, where the operation is part of a graph.

        An imported operation keeps its file's meaning, so any of its tensors may be empty, and its
        activation lets infinity pass.
        """
        self.is_imported = is_imported
        self._indexes = indexes
        self.match = self.signature.match(
            tuple([operand.type for operand in inputs]),
            tuple([operand.type for operand in outputs]),
        )
        self.given = list(zip(self.match.inputs, inputs, strict=True))
        self.tensors: list[Value | None] = []  # what the kernel receives
        self.results: list[Value] = []
        # Arguments that are not known until run time, each with the reason.
        self.pending: dict[str, str] = {}

        values: dict[str, Any] = {
            name: [] if isinstance(argument, Many) else getattr(argument, "default", None)
            for name, argument in self.signature.arguments.items()
        }
        images: list[Value] = []
        results = zip(self.match.outputs, outputs, strict=True)
        for bound, pairs in ((self.tensors, self.given), (self.results, results)):
            for argument, operand in pairs:
                value = self._read(argument, operand)
                if isinstance(argument, Many):
                    if value is not None:
                        value.name += f"[{len(values[argument.name])}]"
                    values[argument.name].append(value)
                else:
                    values[argument.name] = value
                if isinstance(argument, Tensor):
                    bound.append(value)
                if isinstance(argument, Image) and value is not None:
                    images.append(value)
        for image in images:
            image.nchw = None if "nchw" in self.pending else bool(values.get("nchw"))
        vars(self).update(item for item in values.items() if item[0] not in self.pending)

    def with_inputs(self, inputs: Sequence[Operand]) -> Self:
        """The same use of the operation, on the operands as they turn out to be in a run."""
        return type(self)(inputs, [y.operand for y in self.results], is_imported=self.is_imported)

    def _read(self, argument: Argument, operand: Operand) -> Any:
        if operand.omitted:
            return getattr(argument, "default", None)
        if isinstance(argument, Subgraph):
            return operand.subgraph
        if isinstance(argument, Parameter):
            if operand.data is not None:
                return argument.decode(operand.value())
            if operand.symbolic is not None and isinstance(argument, Sizes):
                return argument.decode(operand.symbolic)
            self.pending[argument.name] = "is not a constant"
            return None
        if argument.optional and operand.lifetime is Lifetime.SUBGRAPH_INPUT:
            self.pending[argument.name] = "may be omitted at run time"
        return Value(argument.name, operand)

    def __getattr__(self, name: str) -> Any:
        if name in vars(self).get("pending", ()):
            raise Unknown(f"{name} {self.pending[name]}")
        raise AttributeError(f"{type(self).__name__} has no argument {name!r}")

    @property
    def input_indexes(self) -> list[tuple[Argument, int]]:
        """Each input's argument, with the index of its operand in the graph."""
        return list(zip(self.match.inputs, self._indexes, strict=True))

    @property
    def tensor_indexes(self) -> list[int]:
        """The operand index of each of `tensors`."""
        return [index for argument, index in self.input_indexes if isinstance(argument, Tensor)]

    def operand(self, name: str) -> Operand | None:
        """The operand behind an input, or None if this form lacks it."""
        return next((operand for argument, operand in self.given if argument.name == name), None)

    def by_name(self, arrays: Sequence[Array | None]) -> dict[str, Array]:
        """A kernel's arrays by argument name, without the omitted ones."""
        pairs = zip(self.tensors, arrays, strict=True)
        return {value.name: array for value, array in pairs if value and array is not None}

    @classmethod
    def has_one_output(cls) -> bool:
        return len(cls.outputs) == 1 and type(cls.outputs[0]) in (Tensor, Image)


Declaration = TypeVar("Declaration", bound=type[Op])


def operation(name: str, code: int) -> Callable[[Declaration], Declaration]:
    """Completes a class as the declaration of the operation with this name and code."""

    def declare(cls: Declaration) -> Declaration:
        cls.name, cls.code = name, code
        cls.signature = Signature(cls.inputs, cls.outputs, cls.types)
        hidden = [argument for argument in cls.signature.arguments if hasattr(cls, argument)]
        assert not hidden, f"{name}: the class hides the arguments {hidden}"
        rules: dict[object, Rule] = {}  # a method replaces an inherited one of its name
        for base in reversed(cls.__mro__):
            rules |= {id(each): each for each in vars(base).get("rules", ())}
            rules |= {key: each for key, each in vars(base).items() if isinstance(each, Rule)}
        cls.all_rules = tuple(rules.values())
        return cls

    return declare
