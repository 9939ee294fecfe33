"""Variations: each maps a draft to a new one, or to None where it does not apply."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from nncli.checking.specs.draft import DraftOperand, ModelDraft
from nncli.checking.specs.mistakes import SpecMistake, current_line
from nncli.checking.specs.operands import Operand, OperandRole
from nncli.checking.specs.types import spec_type
from nncli.errors import suggest
from nncli.model import OperandType


class Variation:
    """Changes nothing. A subclass converts the operands that `Identify` has named."""

    default_name = ""

    def __init__(self, name: str | None = None) -> None:
        self.name = name
        self.line = current_line()
        self.targets: Mapping[Operand, Any] = {}

    def Identify(self, operandArgs: Mapping[Operand, Any] | Iterable[Operand] = ()) -> Self:
        if isinstance(operandArgs, Mapping):
            self.targets = operandArgs
        else:
            self.targets = dict.fromkeys(operandArgs)
        return self

    def label(self) -> str:
        """Its part of a case's name."""
        return self.default_name if self.name is None else self.name

    def apply(self, draft: ModelDraft) -> ModelDraft | None:
        return self._convert_all(draft, self.targets)

    def convert(self, slot: DraftOperand, detail: Any) -> DraftOperand:
        return slot

    def _convert_all(self, draft: ModelDraft, targets: Mapping[Operand, Any]) -> ModelDraft:
        for handle in targets:
            if handle not in draft.slots:
                raise SpecMistake(f"{type(self).__name__} names {handle!r}, which the model lacks")
        return draft.changed({h: self.convert(draft.slots[h], d) for h, d in targets.items()})

    def _refusal(self, slot: DraftOperand, takes: str) -> SpecMistake:
        return SpecMistake(f'"{slot.name}" is {slot.type}, but {type(self).__name__} takes {takes}')


class DefaultVariation(Variation):
    """The example as it stands."""


def _choice(word: str, known: Iterable[str], what: str) -> str:
    if str(word).lower() not in known:
        message = f"the {what} is {word!r}, but must be one of {', '.join(known)}"
        raise SpecMistake(message, suggest(str(word), known))
    return word.lower()


class DataTypeConverter(Variation):
    # What a named conversion makes of every float32 tensor and scalar.
    NAMED = {
        "float16": ("TENSOR_FLOAT16", "FLOAT16"),
        "int32": ("TENSOR_INT32", "INT32"),
        "quant8": ("TENSOR_QUANT8_ASYMM", None),
        "quant8_signed": ("TENSOR_QUANT8_ASYMM_SIGNED", None),
    }
    # Any other is named after the first of these that it converts to.
    LABELS = {
        "TENSOR_QUANT8_SYMM_PER_CHANNEL": "channelQuant8",
        "TENSOR_QUANT8_ASYMM": "quant8",
        "TENSOR_QUANT8_ASYMM_SIGNED": "quant8_signed",
        "TENSOR_INT32": "int32",
        "TENSOR_FLOAT16": "float16",
    }

    def __init__(
        self,
        targetType: str | None = None,
        name: str | None = None,
        scale: float | None = None,
        zeroPoint: int | None = None,
    ) -> None:
        super().__init__(name)
        self._named = targetType and _choice(targetType, self.NAMED, "target type")
        self._quantization = scale, zeroPoint

    def label(self) -> str:
        if self.name is not None:
            return self.name
        types = {_as_tuple(d)[0] for d in self.targets.values() if not isinstance(d, Variation)}
        labels = (label for type, label in self.LABELS.items() if type in types)
        return self._named or next(labels, "float32")

    def apply(self, draft: ModelDraft) -> ModelDraft:
        return self._convert_all(draft, self.targets or self._every_float32(draft))

    def convert(self, slot: DraftOperand, detail: Any) -> DraftOperand:
        if isinstance(detail, DataTypeConverter):
            if slot.subgraph is None:
                raise self._refusal(slot, "another converter only for a subgraph")
            return replace(slot, subgraph=detail.apply(slot.subgraph))
        name, *quantization = _as_tuple(detail)
        type = spec_type(name, slot.type.dims, *quantization)
        if slot.values is None or not slot.values.size:
            return replace(slot, type=type)
        return replace(slot, type=type, values=type.encode(slot.type.decode(slot.values)))

    def _every_float32(self, draft: ModelDraft) -> dict[Operand, Any]:
        if not self._named:
            raise SpecMistake("DataTypeConverter has no target type, and Identify names no operand")
        tensor, scalar = self.NAMED[self._named]
        details: dict[OperandType, Any] = {OperandType.SUBGRAPH: self}
        if scalar:
            details |= {OperandType.TENSOR_FLOAT32: tensor, OperandType.FLOAT32: scalar}
        elif None in self._quantization:
            raise SpecMistake(
                f"{self._named} needs a scale and a zero point",
                f'write DataTypeConverter("{self._named}", scale=0.5, zeroPoint=0)',
            )
        else:
            details[OperandType.TENSOR_FLOAT32] = (tensor, *self._quantization)
        slots = draft.slots.items()
        return {handle: details[s.type.code] for handle, s in slots if s.type.code in details}


def _as_tuple(detail: Any) -> Sequence[Any]:
    if not isinstance(detail, str | list | tuple):
        raise SpecMistake("DataTypeConverter.Identify takes a dictionary from operands to types")
    return [detail] if isinstance(detail, str) else detail


class RelaxedModeConverter(Variation):
    def __init__(self, isRelaxed: bool | str = True, name: str | None = None) -> None:
        super().__init__(name)
        self._relaxed = bool(isRelaxed)
        self.default_name = "relaxed" if isRelaxed else "float"

    def apply(self, draft: ModelDraft) -> ModelDraft:
        return replace(draft, relaxed=self._relaxed)


def _rearranged(slot: DraftOperand, axes: Sequence[int]) -> DraftOperand:
    """Keeps these axes, in this order. Only the first element of any other axis is kept."""
    type, values = slot.type, slot.values
    if values is not None:
        dropped = [axis for axis in range(values.ndim) if axis not in axes]
        values = values.transpose([*dropped, *axes])[(0,) * len(dropped)]
    channels = type.channels
    if channels and channels.channelDim in axes:
        channels = replace(channels, channelDim=axes.index(channels.channelDim))
    dims = tuple(type.dims[axis] for axis in axes)
    return replace(slot, type=replace(type, dims=dims, channels=channels), values=values)


class DataLayoutConverter(Variation):
    AXES = {"nchw": [0, 3, 1, 2], "nhwc": [0, 2, 3, 1]}

    def __init__(self, targetLayout: str = "nchw", name: str | None = None) -> None:
        super().__init__(name)
        self.default_name = self._layout = _choice(targetLayout, self.AXES, "layout")

    def convert(self, slot: DraftOperand, detail: Any) -> DraftOperand:
        axes = self.AXES[self._layout]
        if len(slot.type.dims) == 4:
            return _rearranged(slot, axes)
        if slot.type.dims == (4,) and slot.values is not None:
            return slot.holding(slot.values[axes])
        if slot.type.code is OperandType.BOOL:
            return slot.holding(self._layout == "nchw")
        raise self._refusal(slot, "tensors of rank 4, shapes of 4 values and a BOOL")


class AxisConverter(Variation):
    """Moves the axis `origin` to `target`, and then removes the axes in `drop`."""

    def __init__(
        self,
        origin: int,
        target: int,
        dim: int,
        drop: int | Iterable[int] = (),
        name: str | None = None,
    ) -> None:
        super().__init__(name)
        drop = [drop] if isinstance(drop, int) else list(drop)
        for axis in (origin, target, *drop):
            if not -dim <= axis < dim:
                raise SpecMistake(f"an axis is {axis}, but must be from {-dim} to {dim - 1}")
        origin, dropped = origin % dim, {axis % dim for axis in drop}
        if target % dim in dropped:
            raise SpecMistake(f"the target axis, {target}, is among those that are dropped")
        moved = [axis for axis in range(dim) if axis != origin]
        moved.insert(target % dim, origin)
        self._rank = dim
        self._axes = [axis for position, axis in enumerate(moved) if position not in dropped]
        position, rank = self._axes.index(origin), len(self._axes)
        self._parameter = position - rank if target < 0 else position
        self.default_name = f"dim{rank}_axis{position}" + ("_neg" if target < 0 else "")

    def convert(self, slot: DraftOperand, detail: Any) -> DraftOperand:
        if slot.type.code is OperandType.INT32:
            return slot.holding(self._parameter)
        if len(slot.type.dims) == self._rank:
            return _rearranged(slot, self._axes)
        raise self._refusal(slot, f"tensors of rank {self._rank} and an INT32")


class ActivationConverter(Variation):
    # In the order of NNAPI's codes.
    BOUNDS = {"none": (-np.inf, np.inf), "relu": (0, np.inf), "relu1": (-1, 1), "relu6": (0, 6)}

    def __init__(self, act: str = "relu", name: str | None = None) -> None:
        super().__init__(name)
        self.default_name = self._activation = _choice(act, self.BOUNDS, "activation")

    def convert(self, slot: DraftOperand, detail: Any) -> DraftOperand:
        if slot.type.code is OperandType.INT32:
            return slot.holding(list(self.BOUNDS).index(self._activation))
        if slot.role is not OperandRole.OUTPUT:
            raise self._refusal(slot, "outputs and an INT32")
        if slot.values is None:
            return slot
        low, high = slot.type.encode(np.array(self.BOUNDS[self._activation], np.float64))
        return slot.holding(np.clip(slot.values, low, high))


SHORTHANDS: dict[str, type[Variation]] = {
    **dict.fromkeys(DataTypeConverter.NAMED, DataTypeConverter),
    "relaxed": RelaxedModeConverter,
    **dict.fromkeys(DataLayoutConverter.AXES, DataLayoutConverter),
    **dict.fromkeys(ActivationConverter.BOUNDS, ActivationConverter),
}


def as_variation(given: Any) -> Variation:
    """Accepts a variation, or a shorthand such as "float16" or ("nchw", [operands])."""
    if isinstance(given, Variation):
        return given
    word, *operands = given if isinstance(given, list | tuple) else [given]
    return SHORTHANDS[_choice(word, SHORTHANDS, "variation")](word).Identify(*operands)
