"""A small use of any operation, with which to ask a device whether it takes it."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.growing import SMALL_TENSOR, Grower, OperationSet, alone
from nncli.checking.fuzzing.recipe import Kind, RecipeStep
from nncli.model import Model
from nncli.ops import Op
from nncli.ops.signature import TypeRow

PLAIN_ATTEMPTS = 20
_GROWER = Grower(OperationSet(()), exact=True)


def example_model(declaration: type[Op], row: TypeRow, seed: int = 0) -> Model:
    """The operation alone, with static shapes, constant weights and its plainest parameters."""
    kind = Kind(declaration.name, declaration.signature.rows.index(row))
    return next(_models(RecipeStep(kind, seed + n, draws={}) for n in range(PLAIN_ATTEMPTS)))


def random_examples(
    kinds: Sequence[Kind], attempts: int, first_seed: int = 0, grower: Grower = _GROWER
) -> Iterator[Model]:
    """`grower` fills the subgraphs of IF and WHILE."""
    steps = (RecipeStep(kinds[n % len(kinds)], first_seed + n) for n in range(attempts))
    return _models(steps, grower)


def _models(steps: Iterator[RecipeStep], grower: Grower = _GROWER) -> Iterator[Model]:
    for step in steps:
        with suppress(Unfit):
            yield alone(grower.build(step, SMALL_TENSOR, {}))
