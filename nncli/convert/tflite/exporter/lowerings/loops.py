"""A WHILE of a counted number of turns, for what TFLite has no builtin for."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from nncli.convert.importing import as_result
from nncli.convert.tflite.exporter.emitter import Emitter
from nncli.convert.tflite.exporter.subgraph import TensorRef
from nncli.graph import Builder, Ref
from nncli.model import Lifetime, Operand

# From the turn's number, the carried values and the others, to the next carried values.
Body = Callable[[Builder, Ref, Sequence[Ref], Sequence[Ref]], Sequence[Ref]]


def counted_loop(
    emitter: Emitter,
    turns: int,
    carried: Sequence[TensorRef],
    others: Sequence[TensorRef],
    body: Body,
    growing: Sequence[Operand] = (),
) -> Sequence[TensorRef]:
    """The last carried values. `growing` describes those, if their shapes change."""
    first = [emitter.vector([0]), *carried, emitter.vector([turns]), *others]
    values = [as_result(ref.operand, "") for ref in first]
    values[1 : 1 + len(growing)] = growing
    end = 1 + len(carried)

    def inputs(b: Builder) -> list[Ref]:
        return [b.operand(replace(value, lifetime=Lifetime.SUBGRAPH_INPUT)) for value in values]

    test, step = Builder(), Builder()
    refs = inputs(test)
    condition = test.graph(test.add("LESS", refs[0], refs[end]))
    refs = inputs(step)
    following = body(step, refs[0], refs[1:end], refs[end + 1 :])
    graph = step.graph(step.add("ADD", refs[0], [1]), *following)
    return emitter.emit_many(
        "WHILE",
        first,
        values,
        condSubgraphIndex=emitter.subgraph(condition, 0),
        bodySubgraphIndex=emitter.subgraph(graph, 1 + len(others)),
    )[1:end]
