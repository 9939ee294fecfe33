"""Measuring what each rounding does to the outputs, and ranking the layers by that."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache

import numpy as np

from nncli.checking.quality import Quality, decibels
from nncli.errors import OpFailed
from nncli.graph.description import multiply_accumulates
from nncli.model import Array, Graph, Operation
from nncli.ops import Trait, has_trait
from nncli.rewrite.quantizing.choosing import Source, sources_of
from nncli.rewrite.quantizing.probing import Probe, probe_of
from nncli.rewrite.quantizing.quantizer import Quantizer
from nncli.tensors import real_values
from nncli.workflows.quantizing.judge import Judge, failed
from nncli.workflows.quantizing.result import Layer
from nncli.workflows.quantizing.runs import Bench
from nncli.workflows.quantizing.target import RUINED, QualityTarget, noise_of

# Each rounding is tried on as many runs as this many multiply-accumulates allow for all of them.
SEARCHING_WORK, RANKING_WORK = 6e11, 3e10
MOST_RUNS = 12

Tensors = Mapping[int, Array | None]


def noise_sources(
    quantizer: Quantizer, chosen: frozenset[int], judge: Judge, is_thorough: bool
) -> list[Source]:
    probe, model, bench = probe_of(quantizer, chosen), quantizer.model, judge.bench
    graph, staged = model.main, _Staged(bench, probe)
    each_run = sum(multiply_accumulates(graph, o) or 0 for o in graph.operations) + 1e6
    work, fewest = (SEARCHING_WORK, 2) if is_thorough else (RANKING_WORK, 1)
    count = int(np.clip(work / each_run / len(probe.roundings), fewest, MOST_RUNS))
    numbers = judge.searching[:: max(len(judge.searching) // count, 1)][:count]
    qualities = [list(map(Quality, judge.target.parts)) for _ in probe.roundings]
    with bench.progress("ranking layers", len(numbers) * len(qualities)) as advance:
        for run in judge.spool.read(numbers):
            given = dict(zip(graph.inputs, bench.inputs_for(model, run.inputs), strict=True))
            plain = staged.run(given, None)
            for rounding, of_outputs in enumerate(qualities):
                try:
                    tensors = staged.run(plain, rounding)
                    actual = [
                        real_values(np.asarray(tensors[i]), graph.operands[i])
                        for i in graph.outputs
                    ]
                except OpFailed:
                    actual = failed(run)
                for quality, *pair in zip(of_outputs, run.outputs, actual, strict=True):
                    quality.add(*pair)
                advance()
    noises = [min(noise_of(each, judge.target), RUINED) for each in qualities]
    return list(sources_of(quantizer, chosen, probe.roundings, noises))


class _Staged:
    def __init__(self, bench: Bench, probe: Probe) -> None:
        self._probe = probe
        self._compile = cache(bench.compile)

    def run(self, known: Tensors, rounding: int | None) -> Tensors:
        """With a rounding on, `known` must be the result of a run without one."""
        tensors, changed = dict(known), set[int]()
        switches = (np.arange(len(self._probe.roundings)) == rounding).astype(np.float32)
        for stage in self._probe.stages:
            inputs = [tensors[index] for index in stage.inputs]
            is_alone = len(self._probe.stages) == 1  # then its plain form need not be compiled
            if rounding in stage.roundings or is_alone:
                results = self._compile(stage.switched).run([*inputs, switches])
            elif rounding is None or not changed.isdisjoint(stage.inputs):
                results = self._compile(stage.plain).run(inputs)
            else:
                continue
            tensors.update(zip(stage.outputs, results.values(), strict=True))
            changed.update(stage.outputs)
        return tensors


def ranked_layers(
    graph: Graph, sources: Sequence[Source], chosen: frozenset[int], target: QualityTarget
) -> tuple[Layer, ...]:
    """Each 8-bit layer with the noise that it has a part in, the most first.

    A tensor is rounded until both its writer and its readers are in float, so all are listed.
    """
    layers: dict[str | int, Operation] = {}  # the operations of one source layer share its name
    noises: dict[str | int, float] = defaultdict(float)
    for source in sources:
        numbers = sorted({change.operation for change in source.changes} & chosen)
        operations = {n: graph.operations[n] for n in numbers}
        computing = {
            n: o for n, o in operations.items() if not has_trait(o.type, Trait.RESHAPES)
        } or operations
        for key, operation in {o.name or n: o for n, o in computing.items()}.items():
            layers.setdefault(key, operation)
            noises[key] += source.noise
    return tuple(
        Layer(layers[key].name, layers[key].type_name, decibels(noises[key]) + target.least_sqnr)
        for key in sorted(filter(noises.get, noises), key=noises.__getitem__, reverse=True)
    )
