"""Opening some extents of a grown graph, and drawing inputs of other sizes for it.

It all follows from the steps' seeds, so a graph can be shrunk as one of fixed shapes is.
"""

import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from nncli.checking.case import Case, Status, judge_outputs
from nncli.checking.criteria import SMALL_GRAPH
from nncli.checking.fuzzing.building import OPTIONS
from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.conditioning import NoisyInterpreter, require_finite
from nncli.checking.fuzzing.recipe import (
    BuiltStep,
    Sample,
    assemble,
    every_step,
    free_inputs,
    outputs_of,
    recipe_of,
)
from nncli.checking.fuzzing.shape_arithmetic import Measured, computed
from nncli.devices import Interpreter
from nncli.errors import NnapiError
from nncli.graph import Builder, Ref, validate
from nncli.model import Dims, Graph, Model, Operand
from nncli.ops import Clock, Extension, Trait, has_trait
from nncli.ops.arguments import Sizes
from nncli.rewrite.fitting import Fitter

DATA = ("a", "b", "condition", "indices", "updates", "x", "xs")  # the arguments that are opened
MOST_OPEN_EXTENTS = 3  # equal ones count once
RANDOM_SIZES, ATTEMPTS = 3, 8
COMPUTED_PROBABILITY = 0.85
LARGEST_BIAS = 2**30  # with a larger one, other inputs could take a sum beyond int32

Axes = frozenset[tuple[int, int]]  # each is the number of an input, and its axis


def open_cases(nodes: Sequence[BuiltStep], fixed: Case) -> list[Case]:
    """Cases of one model with open extents; none if no extent can change.

    `fixed` is the graph's own case, whose inputs come first. Then come the smallest sizes, random
    ones, and some in which an open extent of 1 broadcasts. The last is the largest in each extent.
    """
    biases = (s for node in nodes for s in node.reads if s.key[1] == "bias")
    if any(np.abs(bias.value.astype(float)).max() > LARGEST_BIAS for bias in biases):
        return []
    if any(has_trait(step.kind.code, Trait.RANDOM) for step in every_step(recipe_of(nodes))):
        return []  # its results depend on how many runs came before
    opener = _Opener(nodes, fixed)
    axes: Axes = frozenset()
    groups = opener.groups()
    for _ in range(MOST_OPEN_EXTENTS):
        axes |= next((group for group in groups if opener.can_change(axes, group)), frozenset())
    return opener.cases(axes) if axes else []


class _Opener:
    def __init__(self, nodes: Sequence[BuiltStep], fixed: Case) -> None:
        self._fixed, self._inputs = fixed, free_inputs(nodes)
        self._rng = np.random.default_rng(nodes[0].step.seed)
        self._extensions: list[Extension] = [e for n in nodes for e in n.step.kind.extensions]
        self._graph = assemble(nodes, self._inputs, outputs_of(nodes), adjust=_opened_step)
        self._shapes: list[Dims] = [sample.value.shape for sample in self._inputs]

    def groups(self) -> Iterator[Axes]:
        """Axes that may be opened together: first all of one extent, and then each alone."""
        axes = [
            (number, axis)
            for number, sample in enumerate(self._inputs)
            if sample.key[1].partition("[")[0] in DATA and not sample.operand.channels
            for axis in range(sample.value.ndim)
        ]
        axes = [axes[n] for n in self._rng.permutation(len(axes))]
        alike = (
            frozenset((n, a) for n, a in axes if self._shapes[n][a] == self._shapes[number][axis])
            for number, axis in axes
        )
        return iter(dict.fromkeys([*alike, *(frozenset([each]) for each in axes[:ATTEMPTS])]))

    def can_change(self, axes: Axes, group: Axes) -> bool:
        if not group.isdisjoint(axes):
            return False
        graph = self._with_open(axes | group)
        if not validate(Model(graph)).valid:
            return False
        wanted = self._changed(group, lambda extent: extent + 1)
        shapes = Fitter(graph).fitted(wanted)
        if not shapes or any(shapes[n][axis] == self._shapes[n][axis] for n, axis in group):
            return False
        return self._case(Model(graph), shapes) is not None

    def cases(self, axes: Axes) -> list[Case]:
        model = Model(self._with_open(axes))
        fitter = Fitter(model.main)

        def drawn(extent: int) -> int:
            return int(self._rng.integers(2, extent + extent // 4 + 8))

        def valid(tried: Iterator[Sequence[Dims] | None]) -> Iterator[Case]:
            return filter(None, (self._case(model, shapes) for shapes in tried if shapes))

        randoms = (fitter.fitted(self._changed(axes, drawn)) for _ in range(ATTEMPTS))
        ones = (self._changed(frozenset([each]), lambda _: 1) for each in sorted(axes))
        cases = [
            replace(self._fixed, model=model),
            *valid(iter([fitter.smallest()])),
            *islice(valid(randoms), RANDOM_SIZES),
            *islice(valid(ones), 2),
        ]
        by_input = zip(*(case.inputs for case in cases), strict=True)
        most = [tuple(np.max([*map(np.shape, xs)], axis=0).astype(int).tolist()) for xs in by_input]
        return [*cases, *valid(iter([fitter.fitted(most)]))]

    def _with_open(self, axes: Axes) -> Graph:
        operands = list(self._graph.operands)
        for index, shape in zip(self._graph.inputs, self._changed(axes, lambda _: 0), strict=True):
            operands[index] = replace(operands[index], shape=tuple(n or None for n in shape))
        return replace(self._graph, operands=tuple(operands))

    def _changed(self, axes: Axes, change: Callable[[int], int]) -> list[Dims]:
        return [
            tuple(change(n) if (number, axis) in axes else n for axis, n in enumerate(shape))
            for number, shape in enumerate(self._shapes)
        ]

    def _case(self, model: Model, shapes: Sequence[Dims]) -> Case | None:
        """None if the reference refuses these shapes, or if rounding would matter too much."""
        inputs = [
            x.value if shape == x.value.shape else self._rng.choice(x.value.ravel(), shape)
            for x, shape in zip(self._inputs, shapes, strict=True)
        ]
        graph, exact = model.main, self._fixed.exact
        try:
            results = Interpreter(graph, OPTIONS, self._extensions).run(inputs, Clock())
            noisy = NoisyInterpreter(graph, OPTIONS, self._rng, exact, self._extensions)
            nearby = noisy.run(inputs, Clock())
            for result in results:
                require_finite(result)
        except (NnapiError, Unfit):
            return None
        pairs = zip(results, self._fixed.expected, strict=True)
        expected = [None if compared is None else result for result, compared in pairs]
        case = replace(self._fixed, model=model, inputs=inputs, expected=expected)
        # The graph's own criteria may allow less than the errors that were added.
        lenient = replace(case, criteria=SMALL_GRAPH)
        outcome = judge_outputs(lenient, dict(zip(model.outputs, nearby, strict=True)))
        is_sound = outcome.status is Status.PASSED and all(result.size for result in results)
        return case if is_sound else None


def _opened_step(
    builder: Builder, node: BuiltStep, inputs: list[Ref | Operand], refs: Mapping[Sample, Ref]
) -> tuple[list[Ref | Operand], list[Operand]]:
    results = [result.operand for result in node.results]
    if node.step.bodies:
        return inputs, results
    rng = random.Random(node.step.seed)
    tensors = [
        Measured(builder, refs[s], s.value.shape)
        for s in (*node.reads, *refs)
        if s in refs and s.value.ndim
    ]
    operands = [each.operand if isinstance(each, Ref) else each for each in inputs]
    op = node.step.kind.declaration(operands, results)
    for position, (argument, operand) in enumerate(op.given):
        is_constant = isinstance(argument, Sizes) and operand.data is not None
        if is_constant and tensors and rng.random() < COMPUTED_PROBABILITY:
            inputs[position] = computed(
                argument.name, operand, tensors[0], rng.choice(tensors), rng
            )
    return inputs, [replace(y, shape=y.shape and (None,) * len(y.shape)) for y in results]
