"""A recurrent layer with an open batch, as a loop over that batch.

TFLite keeps the state in variables, which LiteRT cannot resize safely.
"""

from collections.abc import Sequence
from functools import partial

from nncli.convert.importing import as_result
from nncli.convert.tflite.exporter.emitter import Emitter, shaped
from nncli.convert.tflite.exporter.lowerings.loops import counted_loop
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.convert.tflite.format.counterparts import is_state
from nncli.graph import Builder, Ref
from nncli.model import Operand, Shape
from nncli.ops import Op, Value
from nncli.rewrite.rule import require_known


def has_open_batch(op: Op) -> bool:
    states = (value.shape for value in op.tensors if value and is_state(value.name))
    shapes = [shape or (None, None) for shape in states]
    return any(batch is None for batch, _ in shapes) and all(width for _, width in shapes)


def for_each_of_batch(emitter: Emitter, op: Op) -> list[TensorRef | None]:
    """Each result starts as one member of zeros, which is cut off after the loop."""
    used = list(filter(emitter.is_used, op.results))
    given = [v for v in op.tensors if v and (v.constant is None or _is_batched(v))]
    dims = emitter.dims(emitter.stored(op.x))
    carried = []
    for y in used:
        require_known((y.shape or [None])[-1], f"the width of {y.name}")
        wanted = [n or dims[axis] for axis, n in enumerate(_with_batch(op, y, 1) or ())]
        zeros = emitter.broadcast(emitter.filled(0, emitter.result(y)), wanted)
        carried.append(emitter.cast(zeros, y.type))
    finals = counted_loop(
        emitter,
        dims[_batch_axis(op, op.x)],
        carried,
        list(map(emitter.stored, given)),
        partial(_body, op, used, given),
        [_result(op, y, None) for y in used],
    )
    results = {}
    for y, final in zip(used, finals, strict=True):
        begin = [int(axis == _batch_axis(op, y)) for axis in range(y.rank)]
        results[y] = emitter.emit("SLICE", final, *map(emitter.vector, (begin, [-1] * y.rank)))
    return list(map(results.get, op.results))


def _is_batched(value: Value) -> bool:
    return value.name in ("x", "aux") or is_state(value.name)


def _batch_axis(op: Op, value: Value) -> int:
    return int(value.rank == 3 and op.time_major)


def _with_batch(op: Op, value: Value, batch: int | None) -> Shape:
    shape = value.shape
    return shape and tuple(batch if a == _batch_axis(op, value) else n for a, n in enumerate(shape))


def _result(op: Op, value: Value, batch: int | None) -> Operand:
    return shaped(as_result(value.operand, ""), _with_batch(op, value, batch))


def _body(
    op: Op,
    used: list[Value],
    given: list[Value],
    b: Builder,
    member: Ref,
    earlier: Sequence[Ref],
    others: Sequence[Ref],
) -> list[Ref]:
    refs = dict(zip(given, others, strict=True))
    for value in filter(_is_batched, given):
        like = _result(op, value, 1)
        refs[value] = b.add("GATHER", refs[value], member, axis=_batch_axis(op, value), output=like)
    read = {value.name: refs[value] for value in given}
    inputs = [read.get(argument.name, operand) for argument, operand in op.given]
    outputs = [_result(op, y, 1) for y in op.results]
    ys = dict(zip(op.results, b.operation(op.name, inputs, outputs), strict=True))
    return [
        b.add("CONCATENATION", old, ys[y], axis=_batch_axis(op, y), output=_result(op, y, None))
        for y, old in zip(used, earlier, strict=True)
    ]
