"""Growing a random graph one operation at a time, and building one again from its recipe."""

import random
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, partial

from nncli.checking.fuzzing.building import build
from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.draft import GraphContext
from nncli.checking.fuzzing.recipe import (
    BuiltStep,
    Key,
    Kind,
    Recipe,
    RecipeStep,
    Sample,
    assemble,
    every_step,
    free_inputs,
    kinds_of,
    recipe_of,
)
from nncli.model import Model, Type
from nncli.ops import Trait, has_trait

MOST_OPERATIONS = 40
# How many operations a graph has, how often, and about how many elements its inputs may have.
SIZES = {(1, 1): 40, (2, 5): 37, (6, 15): 16, (16, MOST_OPERATIONS): 7}
SMALL_TENSOR, USUAL_TENSOR, LARGE_TENSOR = 2**10, 2**12, 2**15

CONTROL_FLOW = frozenset({"IF", "WHILE"})
FILLING = ("ADD", "MUL", "RELU")  # operations that a body may use even if --ops leaves them out
DEEPEST_NESTING = 2
LONGEST_BODY = 3
# These are what real models are made of and what drivers tune and fuse, so they come up more.
FAVOURED = {"CONV_2D": 14, "DEPTHWISE_CONV_2D": 8, "ADD": 7, "FULLY_CONNECTED": 4, "MUL": 3}
NEW_BRANCH_PROBABILITY = 0.02
ATTEMPTS = 40  # for one operation; the last quarter need not read an earlier tensor


def alone(node: BuiltStep) -> Model:
    return Model(assemble([node], free_inputs([node]), node.results))


@dataclass(frozen=True)
class OperationSet:
    """What graphs are made of."""

    kinds: tuple[Kind, ...]
    filling: tuple[Kind, ...] = tuple(kind for name in FILLING for kind in kinds_of(name))

    def choose(self, rng: random.Random, type: Type | None, depth: int) -> Kind:
        """Picks an operation and its types, such that its main input may have this type."""
        options = _grouped(self.kinds + self.filling if depth else self.kinds, depth > 0).get(type)
        if not options:
            raise Unfit(f"no operation takes {type}")
        (name,) = rng.choices(list(options), [FAVOURED.get(name, 1) for name in options])
        return rng.choice(options[name])


@lru_cache(maxsize=8)
def _grouped(kinds: tuple[Kind, ...], is_inside: bool) -> dict[Type | None, dict[str, list[Kind]]]:
    """Groups by the type of the main input, and then by operation.

    The key None holds every kind.
    """
    groups: dict[Type | None, dict[str, list[Kind]]] = defaultdict(lambda: defaultdict(list))
    every_type = dict.fromkeys(kind.main_type for kind in kinds if kind.main_type is not None)
    for kind in kinds:
        if is_inside and has_trait(kind.code, Trait.UNBOUNDED):
            continue  # inside a body, every result is read by another operation
        for type in (None, *(every_type if kind.main_type is None else [kind.main_type])):
            groups[type][kind.operation].append(kind)
    return groups


@dataclass(frozen=True)
class Grower:
    operation_set: OperationSet
    exact: bool
    accepts: Callable[[Model], bool] = lambda _: True  # whether the device takes this operation

    def grow(self, seed: int) -> list[BuiltStep]:
        """Generates a graph. It is empty only if the device refused everything that was tried."""
        rng = random.Random(seed)
        ((fewest, most),) = rng.choices(list(SIZES), list(SIZES.values()))
        size = rng.randint(fewest, most)
        elements = SMALL_TENSOR if fewest > 5 else USUAL_TENSOR
        if size <= 5 and rng.random() < 0.1:
            elements = LARGE_TENSOR

        nodes: list[BuiltStep] = []
        while _count(nodes) < size and (node := self._next(rng, nodes, elements)):
            nodes.append(node)
        return nodes

    def rebuild(self, recipe: Recipe) -> list[BuiltStep]:
        """Builds a graph from its recipe.

        If a step's source was removed, the step reads a new input with the same values.
        """
        nodes: list[BuiltStep] = []
        for step in recipe:
            nodes.append(self.build(step, LARGE_TENSOR, _pool(nodes)))
        return nodes

    def build(
        self,
        step: RecipeStep,
        elements: int,
        pool: dict[Key, Sample],
        anchor: Sample | None = None,
        depth: int = 0,
    ) -> BuiltStep:
        make_body = partial(self._body, elements, depth + 1)
        kept = anchor if depth else None
        return build(step, GraphContext(elements, self.exact, make_body, pool, anchor, kept))

    def _next(
        self, rng: random.Random, nodes: Sequence[BuiltStep], elements: int
    ) -> BuiltStep | None:
        pool = _pool(nodes)
        for attempt in range(ATTEMPTS):
            anchor = _anchor(rng, list(pool.values())) if attempt < ATTEMPTS * 3 // 4 else None
            with suppress(Unfit):
                kind = self.operation_set.choose(rng, anchor.type if anchor else None, depth=0)
                node = self.build(RecipeStep(kind, rng.getrandbits(63)), elements, pool, anchor)
                if _count([*nodes, node]) <= MOST_OPERATIONS and self.accepts(alone(node)):
                    return node
        return None

    def _body(
        self, elements: int, depth: int, start: Sample, recipe: Recipe | None, seed: int
    ) -> list[BuiltStep]:
        """Builds a body as a chain of results with the type, shape and quantization of `start`."""
        if depth > DEEPEST_NESTING:
            raise Unfit("control flow is nested too deeply")
        rng = random.Random(seed)
        nodes: list[BuiltStep] = []

        def append(step: RecipeStep) -> None:
            last = nodes[-1].results[0] if nodes else start
            node = self.build(step, elements, {start.key: start} | _pool(nodes), last, depth)
            if last not in node.reads or not _is_like(node.results[0], start):
                raise Unfit("it does not keep the value's type and shape")
            if recipe is None and not (node.results[0].may_feed and self.accepts(alone(node))):
                raise Unfit("it cannot be part of a body")
            nodes.append(node)

        for step in recipe or ():
            append(step)
        length = rng.randint(1, LONGEST_BODY) if recipe is None else 0
        for _ in range(ATTEMPTS):
            if len(nodes) < length:
                with suppress(Unfit):
                    append(
                        RecipeStep(
                            self.operation_set.choose(rng, start.type, depth), rng.getrandbits(63)
                        )
                    )
        if not nodes:
            raise Unfit("no operation can be the body")
        return nodes


def _count(nodes: Sequence[BuiltStep]) -> int:
    return len(every_step(recipe_of(nodes)))


def _pool(nodes: Sequence[BuiltStep]) -> dict[Key, Sample]:
    samples = (sample for node in nodes for sample in (*node.reads, *node.results))
    return {sample.key: sample for sample in samples if sample.may_feed}


def _anchor(rng: random.Random, pool: Sequence[Sample]) -> Sample | None:
    """Picks the tensor that the next operation must read.

    It is mostly the latest of the graph's first type, so that the graph grows deep.
    """
    if not pool or rng.random() < NEW_BRANCH_PROBABILITY:
        return None
    alike = [sample for sample in pool if sample.type == pool[0].type]
    return rng.choices([alike[-1], pool[-1], rng.choice(pool)], [5, 3, 2])[0]


def _is_like(result: Sample, start: Sample) -> bool:
    traits = [(s.type, s.value.shape, s.quantization) for s in (result, start)]
    return traits[0] == traits[1]
