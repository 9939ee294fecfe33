"""Shrinking a failing graph: first to the fewest operations, then to the smallest shapes."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from nncli import container
from nncli.checking.case import Case
from nncli.checking.fuzzing.choices import Draw, Unfit
from nncli.checking.fuzzing.growing import Grower
from nncli.checking.fuzzing.recipe import BuiltStep, Recipe, RecipeStep, every_step, recipe_of
from nncli.checking.fuzzing.trial import Fault, as_case
from nncli.graph import validate

BUDGET = 800  # the most runs on the device that shrinking may use
COSTS = {"crash": 4, "hang": 40}  # how many runs a crash or a hang counts as


class Shrinker:
    """`nodes` and `fault` are always the smallest graph found so far that fails in the same way."""

    def __init__(
        self, grower: Grower, run: Callable[[Recipe], Fault | None], recipe: Recipe, fault: Fault
    ) -> None:
        self.nodes = grower.rebuild(recipe)
        self.fault = fault
        self._grower = grower
        self._run = run
        self._budget = BUDGET
        self._known: dict[bytes, Fault | None] = {}

    @property
    def recipe(self) -> Recipe:
        return recipe_of(self.nodes)

    def drop_operations(self) -> None:
        # Try each operation alone first, on the values that it had. That most often still fails.
        for step in sorted(every_step(self.recipe), key=lambda step: bool(step.bodies)):
            if self._adopt((step,)):
                break
        length = len(every_step(self.recipe)) // 2
        while length:
            if not any(map(self._adopt, _without_runs(self.recipe, length))):
                length //= 2

    def lower_choices(self) -> None:
        """Lowers each choice while the graph still fails.

        Dimensions go first, as that speeds up the rest.
        """
        before = None
        while before is not self.nodes:
            before = self.nodes
            for step in every_step(self.recipe):
                for label in sorted(step.draws or (), key=lambda label: "extent" not in label):
                    while any(map(self._adopt, _lowered(self.recipe, step.seed, label))):
                        pass

    def _adopt(self, recipe: Recipe) -> bool:
        if self._budget <= 0:
            return False
        try:
            nodes = self._grower.rebuild(recipe)
        except Unfit:
            return False
        if not nodes or _size(nodes) >= _size(self.nodes):
            return False
        fault = self._fault_in(nodes)
        if fault is None or fault.kind != self.fault.kind:
            return False
        self.nodes, self.fault = nodes, fault
        return True

    def _fault_in(self, nodes: Sequence[BuiltStep]) -> Fault | None:
        case = as_case(nodes, self._grower.exact)
        if not case.inputs or validate(case.model).problems:
            return None
        digest = _digest(case)
        if digest not in self._known:
            self._known[digest] = fault = self._run(recipe_of(nodes))
            self._budget -= COSTS.get(fault.kind, 1) if fault else 1
        return self._known[digest]


def _digest(case: Case) -> bytes:
    inputs = [array.tobytes() for array in case.inputs if array is not None]
    return hashlib.sha256(b"".join([container.dumps(case.model), *inputs])).digest()


def _size(nodes: Sequence[BuiltStep]) -> tuple[int, int, int]:
    steps = every_step(recipe_of(nodes))
    elements = sum(sample.value.size for step in steps for sample in step.samples.values())
    draws = [draw for step in steps for draw in (step.draws or {}).values()]
    return len(steps), elements, sum(draw.value - draw.least for draw in draws)


def _edited(recipe: Recipe, edit: Callable[[RecipeStep], RecipeStep | None]) -> Recipe:
    """Applies `edit` to each step at any depth, and removes the steps for which it gives None."""
    return tuple(
        replace(step, bodies={name: _edited(body, edit) for name, body in step.bodies.items()})
        for step in map(edit, recipe)
        if step is not None
    )


def _without_runs(recipe: Recipe, length: int) -> Iterator[Recipe]:
    seeds = [step.seed for step in every_step(recipe)]
    for start in reversed(range(0, len(seeds), length)):
        yield _without(recipe, seeds[start : start + length])


def _without(recipe: Recipe, seeds: Sequence[int]) -> Recipe:
    return _edited(recipe, lambda step: None if step.seed in seeds else step)


def _lowered(recipe: Recipe, seed: int, label: str) -> Iterator[Recipe]:
    """Yields recipes with one choice lowered.

    A tensor that shrinks is tried with its first values, its last values and new ones.
    """
    step = next((step for step in every_step(recipe) if step.seed == seed), None)
    if step is None or step.draws is None or label not in step.draws:
        return
    value, least = step.draws[label]
    for lower in dict.fromkeys([least, (least + value) // 2, value - 1] if value > least else []):
        smaller = replace(step, draws={**step.draws, label: Draw(lower, least)})
        yield _replacing(recipe, smaller, keeps_end=False)
        yield _replacing(recipe, smaller, keeps_end=True)
        yield _replacing(recipe, replace(smaller, samples={}), keeps_end=False)


def _replacing(recipe: Recipe, new: RecipeStep, keeps_end: bool) -> Recipe:
    return _edited(
        recipe, lambda step: replace(new if step.seed == new.seed else step, keeps_end=keeps_end)
    )
