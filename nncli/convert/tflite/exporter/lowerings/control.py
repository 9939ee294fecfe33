"""Branches and loops."""

from dataclasses import replace

from nncli.convert.importing import as_result
from nncli.convert.tflite.exporter.emitter import Emitter, exports
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.model import Operand
from nncli.ops import Op, Value


def _as_stored(value: Value) -> Operand:
    return replace(as_result(value.operand), rank0=False)


@exports("IF")
def branch(emitter: Emitter, op: Op) -> list[TensorRef]:
    return emitter.emit_many(
        "IF",
        [emitter.stored(x) for x in (op.condition, *op.xs)],
        list(map(_as_stored, op.ys)),
        thenSubgraphIndex=emitter.subgraph(op.then_graph, 0),
        elseSubgraphIndex=emitter.subgraph(op.else_graph, 0),
    )


@exports("WHILE")
def loop(emitter: Emitter, op: Op) -> list[TensorRef]:
    """TFLite carries and returns every value, even one that never changes."""
    unchanged = len(op.xs) - len(op.body.outputs)
    results = emitter.emit_many(
        "WHILE",
        list(map(emitter.stored, op.xs)),
        list(map(_as_stored, op.ys + op.xs[len(op.ys) :])),
        condSubgraphIndex=emitter.subgraph(op.cond, 0),
        bodySubgraphIndex=emitter.subgraph(op.body, unchanged),
    )
    return results[: len(op.ys)]
