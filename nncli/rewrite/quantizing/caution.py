"""The operations that could be 8-bit, but whose loss the samples would not show."""

from collections.abc import Collection, Iterator, Mapping

from nncli.graph.extraction import COMPUTED
from nncli.graph.ordering import writers_of
from nncli.model import Graph
from nncli.ops import bind
from nncli.rewrite.quantizing.normalizing import normalizations
from nncli.rewrite.quantizing.planning import tied
from nncli.rewrite.quantizing.ranges import Seen
from nncli.rewrite.quantizing.scheme import has_floats
from nncli.rewrite.quantizing.selecting import selected_tensors
from nncli.rewrite.quantizing.tensors import floats_of

NEAR_ZERO = 1 / 16  # of a tensor's range

UNVARYING = "it reads what never varied in calibration, so its range is unknown"
BEFORE_POLE = "it leads to a logarithm or a division, where rounding to 0 gives infinity"
SELECTED = "it works on what a top-k or a suppression picked, whose error cannot be measured"
NORMALIZING = "it is part of a normalization, whose variance 8 bits can round to 0"


def better_in_float(
    graph: Graph, seen: Mapping[int, Seen], unvarying: Collection[int]
) -> dict[int, str]:
    """The reason for each, by its number. `unvarying` are the inputs that held only one value."""
    selected = selected_tensors(graph)
    groups = {
        UNVARYING: _unseen(graph, unvarying),
        BEFORE_POLE: _before_poles(graph, seen),
        SELECTED: (n for n, o in enumerate(graph.operations) if not selected.isdisjoint(o.inputs)),
        NORMALIZING: normalizations(graph),
    }
    return {
        number: reason
        for reason, numbers in groups.items()
        for number in numbers
        if has_floats(graph, graph.operations[number])
    }


def _unseen(graph: Graph, unvarying: Collection[int]) -> Iterator[int]:
    """Such as an attention mask that masked nothing, its sum with the logits, and their softmax."""
    fixed, mixed = set(unvarying), set[int]()
    for number, operation in enumerate(graph.operations):
        computed = {i for i in operation.inputs if graph.operands[i].lifetime in COMPUTED}
        reads_fixed = not fixed.isdisjoint(floats_of(graph, computed))
        if reads_fixed or computed & mixed:
            yield number
        if computed and computed <= fixed:
            fixed.update(operation.outputs)
        elif reads_fixed:
            mixed.update(operation.outputs)


def _before_poles(graph: Graph, seen: Mapping[int, Seen]) -> Iterator[int]:
    writers = writers_of(graph)
    for number, operation in enumerate(graph.operations):
        if not isinstance(operation.type, str) or not (op := bind(graph, operation)).pole:
            continue
        index = next(i for argument, i in op.input_indexes if argument.name == op.pole)
        if index not in seen:
            continue
        low, high = seen[index].range
        exponent = graph.operands[operation.inputs[-1]]
        is_power = operation.type == "POW" and exponent.data and exponent.value().min() >= 0
        if is_power or low > NEAR_ZERO * high or high < NEAR_ZERO * low:
            continue
        yield number
        while index in writers:  # back to where the values were computed, and not just moved
            yield writers[index]
            writer = graph.operations[writers[index]]
            index = writer.inputs[0] if writer.is_declared and tied(graph, writer) else -1
