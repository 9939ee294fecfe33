"""Finding a use of each operation, in each of its types, that a device takes."""

from collections.abc import Collection, Iterator, Sequence

from nncli.checking.fuzzing.examples import example_model, random_examples
from nncli.checking.fuzzing.recipe import Kind
from nncli.devices.probing import edits
from nncli.devices.probing.asking import Asker, Search
from nncli.devices.probing.use import Use
from nncli.devices.profiles.restrictions import WEIGHTS
from nncli.graph import validate
from nncli.model import Model
from nncli.ops.common.window import Padding

RANDOM_ATTEMPTS = 6  # for an operation whose plain examples are all refused
USUAL_KERNEL = 3


def taken_examples(asker: Asker, kinds: Sequence[Kind], level: int) -> dict[Kind, Use]:
    found = _taken(asker, {kind: _plain(kind, level) for kind in kinds})
    types = {kind.main_type for kind in found}
    operations = {kind.operation for kind in found}
    hopeful = {
        k.operation: k for k in kinds if k.main_type in types and k.operation not in operations
    }
    unusual = _taken(asker, {kind: _random(kind, level) for kind in hopeful.values()})
    retyped = {
        kind: iter([edits.with_types(use, kind.row.types)])
        for first, use in unusual.items()
        for kind in kinds
        if kind.operation == first.operation
    }
    found |= _taken(asker, retyped) | unusual
    return {kind: found[kind] for kind in kinds if kind in found}


def as_use(model: Model, level: int) -> Use | None:
    validation = validate(model, level)
    return Use(validation.model.main, level) if validation else None


def weights_of(use: Use) -> Collection[str]:
    return {argument.name for argument, _ in use.inputs if WEIGHTS.search(argument.name)}


def _taken(asker: Asker, candidates: dict[Kind, Iterator[Use | None]]) -> dict[Kind, Use]:
    found = asker.run(map(_first_taken, candidates.values()))
    return {kind: use for kind, use in zip(candidates, found, strict=True) if use}


def _first_taken(candidates: Iterator[Use | None]) -> Search[Use | None]:
    for use in filter(None, candidates):
        (is_taken,) = yield [use]
        if is_taken:
            return use
    return None


def _plain(kind: Kind, level: int) -> Iterator[Use | None]:
    """The operation as real models have it, and then in simpler forms."""
    use = Use(validate(example_model(kind.declaration, kind.row)).model.main, level)
    plain = edits.with_types(use, kind.row.types) or use.edited()
    if plain is None:
        return
    plain = edits.with_constants(plain, weights_of(plain)) or plain
    if edits.rank_of(plain) == 4 and plain.inputs:
        plain = edits.with_extent(plain, 0, 1) or plain
    if "pad_left" in plain.op.signature.arguments:
        for padding in Padding:
            padded = edits.with_parameters(plain, {"padding": padding}) or plain
            yield edits.with_kernel(padded, USUAL_KERNEL, USUAL_KERNEL)
            yield padded
    yield plain
    yield edits.with_rank(plain, 2)


def _random(kind: Kind, level: int) -> Iterator[Use | None]:
    return (as_use(model, level) for model in random_examples([kind], RANDOM_ATTEMPTS))
