"""The order in which to leave operations in float: the most noise saved per work first."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nncli.graph.description import multiply_accumulates
from nncli.model import Graph
from nncli.ops import bind
from nncli.ops.common.weighted import Weighted
from nncli.rewrite.quantizing.balancing import balances
from nncli.rewrite.quantizing.probing import Rounding
from nncli.rewrite.quantizing.quantizer import Quantizer
from nncli.rewrite.quantizing.ranges import Seen

# Costs are shares of the model's work.
WORK_PER_ELEMENT = 4  # multiply-accumulates that cost as much as writing one element
PER_OPERATION = 0.1  # what all operations cost together just by being in float, as they split it
PER_WEIGHT = 4.0  # what all weights cost together in float32
MOST_FLOAT_WEIGHTS = 0.9  # beyond this share, the model is no longer a quantized one
NEGLIGIBLE = 1e-9  # of the noise at the start


class Change(NamedTuple):
    operation: int
    of_weights: bool = False  # they stay float32, and not only its arithmetic


class Source(NamedTuple):
    """Noise at the outputs, which ends once all of some changes are made."""

    noise: float
    changes: frozenset[Change]


class Choice(NamedTuple):
    changes: frozenset[Change]
    cost: float
    noise: float  # that is expected to remain

    @property
    def floats(self) -> set[int]:
        return {change.operation for change in self.changes}

    @property
    def float_weights(self) -> set[int]:
        return {change.operation for change in self.changes if change.of_weights}


def sources_of(
    quantizer: Quantizer,
    chosen: Collection[int],
    roundings: Sequence[Rounding],
    noises: Sequence[float],
) -> Iterator[Source]:
    """`noises` are what each rounding does alone. What weights do is estimated from that."""
    graph, seen = quantizer.model.main, quantizer.seen
    balanced = {
        index: balance
        for balance in balances(graph, chosen, quantizer.scheme, seen)
        for index in balance.tensors
    }
    for rounding, noise in zip(roundings, noises, strict=True):
        ops = {n: bind(graph, graph.operations[n]) for n in rounding.operations}
        weighted = {n: op for n, op in ops.items() if isinstance(op, Weighted)}
        beside = {i for n in weighted for i in _ends(graph, n) if i in rounding.tensors}
        kept = 1.0
        if beside and beside <= balanced.keys():
            kept = max(balanced[index].noise_ratio for index in beside)
            if blockers := {n for index in beside for n in balanced[index].blockers}:
                yield Source(noise * (1 - kept), frozenset(map(Change, blockers)))
        yield Source(noise * kept, frozenset(map(Change, rounding.operations)))
        for number, op in weighted.items():
            x, y = _ends(graph, number)
            if y in rounding.tensors and x in seen and op.filter.constant is not None:
                share = _weight_noise(op, seen[x]) / rounding.step**2
                yield Source(noise * share, frozenset({Change(number), Change(number, True)}))


def _ends(graph: Graph, number: int) -> tuple[int, int]:
    operation = graph.operations[number]
    return operation.inputs[0], operation.outputs[0]


def _weight_noise(op: Weighted, x: Seen) -> float:
    """The square of the step whose rounding would disturb a typical result as its weights' does."""
    by_channel = np.moveaxis(op.filter.operand.value(), op.filter_channel_axis, 0)
    rows = by_channel.reshape(op.channels, -1)
    step = np.median(np.abs(rows).max(axis=1)) / 127
    deviation = np.sqrt(np.mean(np.square((x.highs - x.lows) / 4.0)))
    return float(np.square(step * deviation) * rows.shape[1])


def choices(graph: Graph, sources: Sequence[Source]) -> list[Choice]:
    """Each has the changes of the one before, and more. The first has none."""
    costs, weights = _costs(graph), _weight_shares(graph)
    missing = {n: set(source.changes) for n, source in enumerate(sources) if source.noise > 0}
    needing = defaultdict(set)
    for number, changes in missing.items():
        for change in changes:
            needing[change].add(number)

    def ended_by(changes: set[Change]) -> set[int]:
        return {n for change in changes for n in needing[change] if missing[n] <= changes}

    def cost(changes: Collection[Change]) -> float:
        return sum(PER_WEIGHT * weights[n] if of_weights else costs[n] for n, of_weights in changes)

    def worth(number: int) -> float:
        return sum(sources[n].noise for n in ended_by(missing[number])) / cost(missing[number])

    found = [Choice(frozenset(), 0.0, sum(source.noise for source in sources))]
    worths = {number: worth(number) for number in missing}
    while worths:
        changes = set(missing[best := max(worths, key=worths.__getitem__)])
        made = found[-1].changes | changes
        if sum(weights[n] for n, of_weights in made if of_weights) > MOST_FLOAT_WEIGHTS:
            del worths[best]
            continue
        touched = {n for change in changes for n in needing.pop(change)}
        for number in touched:
            missing[number] -= changes
            if not missing[number]:
                worths.pop(number, None)
        near = {m for n in touched for change in missing[n] for m in needing[change]}
        worths |= {number: worth(number) for number in near & worths.keys()}
        noise = sum(sources[n].noise for n in missing if missing[n])
        found.append(Choice(made, cost(made), max(noise, NEGLIGIBLE * found[0].noise)))
    return found


def _costs(graph: Graph) -> list[float]:
    work = [
        (multiply_accumulates(graph, operation) or 0)
        + WORK_PER_ELEMENT * sum(y.nbytes or 0 for y in graph.select(operation.outputs)) / 4
        for operation in graph.operations
    ]
    total = sum(work) or 1
    return [each / total + PER_OPERATION / len(work) for each in work]


def _weight_shares(graph: Graph) -> list[float]:
    sizes = [sum(len(x.data or ()) for x in graph.select(o.inputs)) + 1 for o in graph.operations]
    total = sum(sizes)
    return [size / total for size in sizes]
