"""The spec language: its models, its examples and its predefined names."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from nncli.checking.specs import lifetimes, operands, variations
from nncli.checking.specs.draft import DraftOperation
from nncli.checking.specs.mistakes import SPEC_MARK, SPEC_MODULE, SpecMistake, current_line
from nncli.checking.specs.names import operation_named
from nncli.checking.specs.operands import (
    Operand,
    OperandRole,
    SubgraphReference,
    implicit_parameter,
)
from nncli.checking.specs.types import SymmPerChannelQuantParams
from nncli.checking.specs.variations import (
    ActivationConverter,
    AxisConverter,
    DefaultVariation,
    RelaxedModeConverter,
    Variation,
    as_variation,
)
from nncli.model import OperandType

Values = Mapping[Operand, Any]


@dataclass
class SpecConfiguration:
    """The object that a spec calls `Configuration`."""

    use_shm_for_weights: bool = False
    exact_quantized: bool = False  # our own; Android's tools take no notice of it


@dataclass
class Spec:
    """All that one file declares."""

    settings: SpecConfiguration = field(default_factory=SpecConfiguration)
    models: list["Model"] = field(default_factory=list)
    examples: list["Example"] = field(default_factory=list)

    def scope(self) -> dict[str, Any]:
        """The file's globals, with a `Model` and an `Example` that record into this spec alone."""
        names: dict[str, Any] = {
            name: member
            for module in (operands, variations, lifetimes)
            for name, member in vars(module).items()
            if isinstance(member, type) and issubclass(member, Operand | Variation)
        }
        names |= {
            cls.__name__: type(cls.__name__, (cls,), {"spec": self}) for cls in (Model, Example)
        }
        return names | {
            "Configuration": self.settings,
            "SymmPerChannelQuantParams": SymmPerChannelQuantParams,
            "__name__": SPEC_MODULE,
            SPEC_MARK: True,
        }


class Model:
    spec: ClassVar[Spec]

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.calls: list[DraftOperation] = []
        self.operands: dict[Operand, bool] = {}  # in order of first use: is it in shared memory?
        self.relaxed = False
        self.spec.models.append(self)

    def Operation(self, op_name: str, *arguments: Any) -> Self:
        operation_named(op_name)  # so that a mistake is reported at this line
        inputs = self._use(map(_as_operand, arguments))
        self.calls.append(DraftOperation(op_name, inputs, line=current_line()))
        return self

    def To(self, *results: Any) -> Self:
        if not self.calls:
            raise SpecMistake("To must follow Operation")
        if len(results) == 1 and isinstance(results[0], list | tuple):
            results = tuple(results[0])
        self.calls[-1] = self.calls[-1]._replace(outputs=self._use(results))
        return self

    def IdentifyInputs(self, *inputs: Operand) -> Self:
        return self._identify(OperandRole.INPUT, inputs)

    def IdentifyOutputs(self, *outputs: Operand) -> Self:
        return self._identify(OperandRole.OUTPUT, outputs)

    def RelaxedExecution(self, isRelaxed: bool) -> Self:
        self.relaxed = bool(isRelaxed)
        return self

    def IntroducedIn(self, ver: str | None) -> Self:
        """Has no effect: a model's feature level follows from its content."""
        return self

    def _use(self, handles: Iterable[Operand]) -> tuple[Operand, ...]:
        used = tuple(handles)
        for handle in used:
            if not isinstance(handle, Operand):
                raise SpecMistake(f"{handle!r:.60} is not an operand")
            self.operands.setdefault(handle, self.spec.settings.use_shm_for_weights)
        return used

    def _identify(self, role: OperandRole, listed: tuple[Operand, ...]) -> Self:
        self._use(listed)
        actual = tuple(handle for handle in self.operands if handle.role is role)
        if actual != listed:
            raise SpecMistake(
                f"the model's {role.name.lower()}s are {list(actual)}, not {list(listed)}",
                "identify all of them, before the first Operation",
            )
        return self


def _as_operand(argument: Any) -> Operand:
    if isinstance(argument, Model):
        return SubgraphReference("param", argument)
    return argument if isinstance(argument, Operand) else implicit_parameter(argument)


class Example:
    """Inputs and expected outputs, run under every combination of its groups of variations."""

    spec: ClassVar[Spec]

    def __init__(
        self, *values: Values | Sequence[Values], model: Model | None = None, name: Any = None
    ) -> None:
        if model is None and not self.spec.models:
            raise SpecMistake("an Example needs a Model before it")
        self.model = model or self.spec.models[-1]
        self.name = name
        self.line = current_line()
        self.feeds = list(map(_feed, values))
        self.groups: list[tuple[Variation, ...]] = []
        self.varies_lifetimes = True
        self.expects_failure = False
        self.multinomial_tolerance = 0.0
        self.spec.examples.append(self)

    @staticmethod
    def SetVersion(ver: str | None, *names: str) -> None:
        """Has no effect: a model's feature level follows from its content."""

    def ExpectFailure(self) -> Self:
        self.expects_failure = True
        return self

    def DisableLifeTimeVariation(self) -> Self:
        self.varies_lifetimes = False
        return self

    def WithMultinomialDistributionTolerance(self, expectedTolerance: float) -> Self:
        self.multinomial_tolerance = float(expectedTolerance)
        return self

    def AddVariations(
        self, *given: Any, includeDefault: bool = True, defaultName: str | None = None
    ) -> Self:
        default = [DefaultVariation(defaultName)] if includeDefault else []
        self.groups.append((*default, *map(as_variation, given)))
        return self

    def AddRelaxed(self, isRelaxed: bool = True, **default: Any) -> Self:
        return self.AddVariations(RelaxedModeConverter(isRelaxed), **default)

    def AddNchw(self, *targets: Operand, defaultName: str = "nhwc", **default: Any) -> Self:
        return self.AddVariations(("nchw", targets), defaultName=defaultName, **default)

    def AddRelu(self, *targets: Operand, **default: Any) -> Self:
        return self.AddVariations(("relu", targets), **default)

    def AddAllActivations(self, *targets: Operand) -> Self:
        every = [(activation, targets) for activation in ActivationConverter.BOUNDS]
        return self.AddVariations(*every, includeDefault=False)

    def AddAxis(self, axis: int | Iterable[int], *targets: Operand, **default: Any) -> Self:
        axes = _Axes(targets)
        return self.AddVariations(*map(axes.moved_to, _several(axis)), **default)

    def AddAllPositiveAxis(self, *targets: Operand) -> Self:
        return self.AddAxis(range(_Axes(targets).rank), *targets, includeDefault=False)

    def AddAllAxis(self, *targets: Operand) -> Self:
        rank = _Axes(targets).rank
        return self.AddAxis(range(-rank, rank), *targets, includeDefault=False)

    def AddDims(self, dims: int | Iterable[int], *targets: Operand, **default: Any) -> Self:
        axes = _Axes(targets)
        return self.AddVariations(*map(axes.cut_to, _several(dims)), **default)

    def AddAllDims(self, *targets: Operand) -> Self:
        return self.AddDims(range(_Axes(targets).rank, 0, -1), *targets, includeDefault=False)

    def AddAllDimsAndPositiveAxis(self, *targets: Operand) -> Self:
        return self.AddVariations(*_Axes(targets).every(negative=False), includeDefault=False)

    def AddAllDimsAndAxis(self, *targets: Operand) -> Self:
        return self.AddVariations(*_Axes(targets).every(negative=True), includeDefault=False)


def _feed(given: Any) -> Sequence[Values]:
    """The dictionaries that hold one example's values. They are read once the file has ended."""
    parts = given if isinstance(given, list | tuple) else [given]
    if not all(isinstance(part, Mapping) for part in parts):
        raise SpecMistake("an Example takes dictionaries from operands to values, or pairs of them")
    return parts


def _several(given: int | Iterable[int]) -> Iterable[int]:
    return [given] if isinstance(given, int) else given


class _Axes:
    """Converters for tensors of one rank and, if there is one, their axis parameter."""

    def __init__(self, targets: Sequence[Operand]) -> None:
        parameters = [t for t in targets if t.type.code is OperandType.INT32]
        ranks = {len(t.type.dims) for t in targets if t not in parameters}
        if len(ranks) != 1:
            raise SpecMistake(f"the tensors have ranks {sorted(ranks)}, but must share one")
        self.rank = ranks.pop()
        self._origin = int(np.ravel(parameters[-1].value)[0]) if parameters else -1
        self._origin += self.rank if self._origin < 0 else 0
        self._targets = targets

    def moved_to(self, axis: int, drop: Iterable[int] = ()) -> Variation:
        return AxisConverter(self._origin, axis, self.rank, drop).Identify(self._targets)

    def cut_to(self, rank: int) -> Variation:
        others = [axis for axis in range(self.rank) if axis != self._origin]
        return self.moved_to(self._origin, others[: self.rank - rank])

    def every(self, negative: bool) -> list[Variation]:
        """Makes a variation for each axis of each rank."""
        return [
            self.moved_to(spelling, range(dropped))
            for dropped in range(self.rank)
            for axis in range(dropped, self.rank)
            for spelling in ([axis, axis - self.rank] if negative else [axis])
        ]
