"""TFLite has no GRU. A short one is unrolled, which delegates can take, and any other is a loop."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from nncli.convert.importing import as_result
from nncli.convert.tflite.exporter.emitter import Emitter, exports, shaped
from nncli.convert.tflite.exporter.lowerings.loops import counted_loop
from nncli.convert.tflite.exporter.sizes import Computed
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.counterparts import BUILTINS
from nncli.graph import Builder, Ref
from nncli.ops.extra.gru import SequenceGru
from nncli.rewrite.rules.recurrent import gru_inputs, gru_step

MOST_UNROLLED_STEPS = 32


@exports("SEQUENCE_GRU")
def gru(emitter: Emitter, op: SequenceGru) -> list[TensorRef | None]:
    """The inputs of all steps are weighed first."""

    def time_first(sequence: TensorRef) -> TensorRef:
        return sequence if op.time_major else emitter.transpose(sequence, (1, 0, 2))

    def add(rows: int, type: str, x: TensorRef, *others: Any) -> TensorRef:
        refs = (each if isinstance(each, TensorRef) else emitter.constant(each) for each in others)
        like = shaped(x.operand, (rows, units))
        return emitter.emit(BUILTINS.get(type, type), x, *refs, like=like)

    given = {value.name: emitter.read(value) for value in filter(None, op.tensors)}
    x, state = time_first(given["x"]), given["state"]
    (steps, batch, _), units = emitter.dims(x), emitter.dims(given["new_bias"])[0]
    inputs = gru_inputs(partial(add, steps * batch), given, x)
    if isinstance(steps, Computed) or steps > MOST_UNROLLED_STEPS:
        inputs = [emitter.reshape(each, (steps, batch, units)) for each in inputs]
        state, *history = _looped(emitter, op, given, inputs)
    else:
        history, axis = [], emitter.constant(0)
        rows = [shaped(x.operand, (batch, units))] * steps
        parts = [
            emitter.emit_many("SPLIT", [axis, each], rows, numSplits=steps) if steps > 1 else [each]
            for each in inputs
        ]
        for now in zip(*parts, strict=True):
            state = gru_step(partial(add, batch), op, given, now, state)
            history.append(state)
        if emitter.is_used(op.y):
            joined = emitter.emit("CONCATENATION", *history, like=inputs[0].operand)
            history = [emitter.reshape(joined, (steps, batch, units))]
    return [time_first(history[0]) if emitter.is_used(op.y) else None, state]


def _looped(
    emitter: Emitter, op: SequenceGru, given: Mapping[str, TensorRef], inputs: Sequence[TensorRef]
) -> Sequence[TensorRef]:
    """The last state, and all of them if those are read.

    These go through a queue as long as the sequence, so that no shape changes in the loop.
    """
    parts = [value for value in op.tensors if value and "recurrent" in value.name]
    late = [value.name for value in parts if value.constant is None]
    carried = [given["state"], *inputs[: emitter.is_used(op.y)]]

    def body(b: Builder, time: Ref, values: Sequence[Ref], others: Sequence[Ref]) -> list[Ref]:
        known = {v.name: b.constant(np.float32(v.constant)) for v in parts if v.name not in late}
        known.update(zip(late, others[len(inputs) :], strict=True))
        state, *history = values
        row = as_result(state.operand, "")
        step = shaped(row, (1, *(row.shape or ())))
        now = [
            b.add("SQUEEZE", b.add("GATHER", x, time, axis=0, output=step), axes=[0], output=row)
            for x in others[: len(inputs)]
        ]
        state = gru_step(partial(b.add, output=row), op, known, now, state)
        if not history:
            return [state]
        older = b.add("SLICE", history[0], begin=[1, 0, 0], size=[-1] * 3)
        newest = b.add("EXPAND_DIMS", state, axis=0, output=step)
        whole = as_result(history[0].operand, "")
        return [state, b.add("CONCATENATION", older, newest, axis=0, output=whole)]

    others = [*inputs, *(given[name] for name in late)]
    return counted_loop(emitter, emitter.dims(inputs[0])[0], carried, others, body)
