"""Variations that change where a single operation's tensors come from, or go to."""

from dataclasses import replace

import numpy as np

from nncli.checking.specs.draft import DraftOperand, DraftOperation, ModelDraft
from nncli.checking.specs.operands import Operand, OperandRole, Parameter
from nncli.checking.specs.types import SpecType
from nncli.checking.specs.variations import Variation
from nncli.model import OperandType

ADDABLE_RANK = 4
ADDABLE_TYPES = (
    OperandType.TENSOR_FLOAT32,
    OperandType.TENSOR_FLOAT16,
    OperandType.TENSOR_QUANT8_ASYMM,
    OperandType.TENSOR_QUANT8_ASYMM_SIGNED,
)
NO_ACTIVATION = DraftOperand(
    "param", OperandRole.CONSTANT, SpecType(OperandType.INT32, ()), np.array(0)
)


class AllTensorsAsInputsConverter(Variation):
    """Makes inputs of the tensors that were declared with `Parameter` itself."""

    default_name = "all_tensors_as_inputs"

    def apply(self, draft: ModelDraft) -> ModelDraft | None:
        promoted: dict[Operand, DraftOperand] = {
            handle: replace(slot, role=OperandRole.INPUT)
            for handle, slot in draft.having(OperandRole.CONSTANT).items()
            if type(handle) is Parameter and slot.type.code.is_tensor and slot.values is not None
        }
        return draft.changed(promoted) if promoted and len(draft.calls) == 1 else None


class _BehindAnAdd(Variation):
    """Makes tensors internal, by putting an ADD of zero between each and the model's edge."""

    role: OperandRole

    def apply(self, draft: ModelDraft) -> ModelDraft | None:
        chosen = {
            handle: slot
            for handle, slot in draft.having(self.role).items()
            if handle.may_be_internal and _can_add(slot)
        }
        if not chosen or len(draft.calls) != 1:
            return None
        for handle, slot in chosen.items():
            draft = self._insert(draft, handle, slot)
        return draft

    def _insert(self, draft: ModelDraft, inner: Operand, slot: DraftOperand) -> ModelDraft:
        zero = np.array([slot.type.zero_point])
        edge = _declare(replace(slot, name=f"{slot.name}_new"))
        addend = _declare(
            DraftOperand("placeholder", OperandRole.CONSTANT, replace(slot.type, dims=(1,)), zero)
        )
        activation = _declare(NO_ACTIVATION)
        internal = {inner: replace(slot, role=OperandRole.INTERNAL, values=None)}
        source, result = (edge, internal) if self.role is OperandRole.INPUT else (internal, edge)
        arguments = source | addend | activation
        return draft.changed(
            arguments | result, [DraftOperation("ADD", tuple(arguments), tuple(result))]
        )


def _declare(slot: DraftOperand) -> dict[Operand, DraftOperand]:
    return {Operand(slot.name, (slot.type.code.name, slot.type.dims)): slot}


def _can_add(slot: DraftOperand) -> bool:
    is_there = slot.values is not None and slot.values.size > 0
    return is_there and slot.type.code in ADDABLE_TYPES and len(slot.type.dims) <= ADDABLE_RANK


# Both names are spelt as Android spells them.
class AllInputsAsInternalCoverter(_BehindAnAdd):
    default_name = "all_inputs_as_internal"
    role = OperandRole.INPUT


class AllOutputsAsInternalCoverter(_BehindAnAdd):
    default_name = "all_outputs_as_internal"
    role = OperandRole.OUTPUT
