"""Finding an operation's limits, by taking a use that the device accepts to extremes."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from nncli.checking.fuzzing.recipe import Kind
from nncli.devices.driver import has_float32
from nncli.devices.probing import edits
from nncli.devices.probing.asking import Asker, Search, last_accepted
from nncli.devices.probing.aspects import steps_below
from nncli.devices.probing.use import Use, resized
from nncli.devices.profiles.restrictions import Restrictions, options_of, sizes_of
from nncli.model import Operand
from nncli.ops import Tensor
from nncli.ops.arguments import Q8_CHANNEL, Argument
from nncli.workflows.recording.examples import weights_of

# A device that takes this much is taken to have no limit.
LONGEST_EXTENT, HIGHEST_RANK = 2**17, 6
MOST = {
    "kernel": 128,
    "stride": 32,
    "dilation": 64,
    "depth_multiplier": 16,
    "batch": 64,
    "inputs": 64,
}


class Measure(NamedTuple):
    """What was found out about one key of `[limits]`, for one operation."""

    value: Any  # as the file has it
    fits: Callable[[Any], bool]  # whether another value would describe the answers as well


Measures = dict[str, Measure]


def unlimited(key: str) -> Any:
    """What a key means if a profile leaves it out. For a parameter's values, that is None."""
    default = getattr(Restrictions(), key, None)
    return math.inf if key.startswith("max_") else 1 if key == "min_rank" else default


def measure(use: Use) -> Search[Measures]:
    found = yield from _ranks(use)
    found |= yield from _extent(use)
    longest = found["max_extent"].value if "max_extent" in found else math.inf
    for what in MOST:
        if "pad_left" in use.op.signature.arguments or what in ("batch", "inputs"):
            found |= yield from _size(use, what, longest)
    found |= yield from _options(use)
    found |= yield from _flags(use)
    return found


def measure_types(kinds: Collection[Kind], taken: Collection[Kind]) -> Measures:
    """For the rows of one operation's types that `[operations]` cannot tell apart."""
    listed = {kind.main_type for kind in taken}
    rows = {kind: list(kind.row.types.values()) for kind in kinds if kind.main_type in listed}
    per_channel = {kind for kind, row in rows.items() if Q8_CHANNEL in row}
    refused, found = rows.keys() - set(taken), {}
    if per_channel:
        found["per_channel_weights"] = _exactly(not per_channel <= refused)
    if refused := refused - per_channel if per_channel <= refused else refused:
        found["refused_types"] = _exactly([list(map(str, rows[k])) for k in rows if k in refused])
    return found


def measure_relaxing(strict: Asker, taken: Mapping[Kind, Use]) -> dict[str, Measures]:
    """By operation. `taken` is what the device takes in a relaxed model."""
    graphs = {
        kind.operation: use.graph
        for kind, use in reversed([*taken.items()])
        if has_float32(use.graph, use.graph.operations[0])
    }
    answers = zip(graphs, strict.ask(list(graphs.values())), strict=True)
    return {name: {"float32_only_relaxed": _exactly(not all(answer))} for name, answer in answers}


def _exactly(value: Any) -> Measure:
    return Measure(value, lambda other: bool(other == value))


def _between(taken: int, refused: int) -> Measure:
    return Measure(taken, lambda limit: bool(taken <= limit < max(refused, taken + 1)))


def _at_least(most_tried: int) -> Measure:
    return Measure(math.inf, lambda limit: bool(limit >= most_tried))


def _ranks(use: Use) -> Search[Measures]:
    own = edits.rank_of(use)
    uses = {
        n: made for n in range(1, max(own, HIGHEST_RANK) + 1) if (made := edits.with_rank(use, n))
    }
    answers = yield list(uses.values())
    taken = [rank for rank, is_taken in zip(uses, answers, strict=True) if is_taken] or [own]
    low, high = min(taken), max(taken)
    return {
        "min_rank": _exactly(low) if low > min(uses, default=own) else Measure(1, low.__ge__),
        "max_rank": _exactly(high) if high < max(uses, default=own) else _at_least(high),
    }


def _extent(use: Use) -> Search[Measures]:
    def make(axis: int, extent: int) -> Use | None:
        """Some operations need a multiple of a block."""
        return next(
            filter(None, (edits.with_extent(use, axis, extent + n) for n in range(4))), None
        )

    shape = use.inputs[0][1].dims if use.inputs else None
    for axis in range(min(len(shape or ()), 3))[::-1]:  # an image's width, if it can vary alone
        if shape and make(axis, LONGEST_EXTENT):
            limit = yield from _maximum(partial(make, axis), shape[axis], LONGEST_EXTENT)
            # The longest extent may be the result's.
            nearest = (make(axis, n) for n in (limit or LONGEST_EXTENT, (limit or 0) + 1))
            taken, refused = (edits.longest(each or use) for each in nearest)
            return {"max_extent": _between(taken, refused) if limit else _at_least(LONGEST_EXTENT)}
    return {}


def _size(use: Use, what: str, longest: float) -> Search[Measures]:
    if not (own := sizes_of(use.op, what)):
        return {}
    make = partial(_sized, use, what)
    most = MOST[what]
    while most > max(own) and not ((made := make(most)) and edits.longest(made) <= longest):
        most //= 2
    limit = yield from _maximum(make, max(own), most)
    return {f"max_{what}": _exactly(limit) if limit else _at_least(max(most, *own))}


def _sized(use: Use, what: str, n: int) -> Use | None:
    if what == "batch":
        return edits.with_extent(use, 0, n)
    if what == "inputs":
        return edits.with_count(use, n)
    if what == "depth_multiplier":
        return edits.with_parameters(use, {what: n})
    # The image grows too, since some devices refuse a window that overhangs it.
    span = (max(sizes_of(use.op, "kernel")) - 1) * n + 1 if what == "dilation" else n
    image: Use | None = use
    for axis in (2, 3) if use.parameters.get("nchw") else (1, 2):
        image = image and edits.with_extent(image, axis, max(span, edits.longest(use)))
    if what == "kernel":
        return image and edits.with_kernel(image, n, n)
    return image and edits.with_parameters(image, {f"{what}_h": n, f"{what}_w": n})


def _maximum(make: Callable[[int], Use | None], known: int, most: int) -> Search[int | None]:
    """The largest number that the device takes, from `known` on; None if it takes `most`."""
    if most <= known or (yield [make(most)])[0]:
        return None
    steps = [known, *steps_below(most, known + 1)]
    step = yield from last_accepted(steps, make, 0)
    if not (yield [make(step + 1)])[0]:
        return step
    following = next((n for n in steps if n > step), most)
    return (yield from last_accepted(range(step + 1, following), make, 0))


def _options(use: Use) -> Search[Measures]:
    uses = {
        (name, option): made
        for name, argument in use.op.signature.arguments.items()
        for option, value in options_of(argument).items()
        if (made := edits.with_parameters(use, {name: value}))
    }
    answers = dict(zip(uses, (yield list(uses.values())), strict=True))
    found = {}
    for name in dict.fromkeys(name for name, _ in uses):
        options = options_of(use.op.signature.arguments[name])
        # One that could not be tried counts as taken.
        taken = {option: answers.get((name, option), True) for option in options}
        if any(taken.values()):
            found[name] = Measure([o for o in options if taken[o]], partial(_lists, taken))
    return found


def _lists(taken: Mapping[Any, bool], listed: Collection[Any] | None) -> bool:
    return all((listed is None or option in listed) == taken[option] for option in taken)


def _flags(use: Use) -> Search[Measures]:
    """Each use here is one that its key's restriction would refuse."""
    arguments = use.op.signature.arguments
    weights = [name for name in weights_of(use) if not arguments[name].optional]
    uses = {
        "static_shapes": any(x.shape for _, x in use.inputs) and use.edited(_opened),
        "constant_parameters": use.parameters and edits.without_constants(use, use.parameters),
        "constant_weights": weights and edits.without_constants(use, weights),
        "broadcasting": use.op.is_elementwise and len(use.inputs) > 1 and _broadcast(use),
        "explicit_padding": "pad_left" in arguments and edits.with_parameters(use, {"pad_left": 0}),
        "last_axis_only": "axis" in arguments and _before_last_axis(use),
    }
    asked = {key: made for key, made in uses.items() if isinstance(made, Use)}
    answers = dict(zip(asked, (yield list(asked.values())), strict=True))
    if not answers.get("static_shapes"):  # that restriction covers parameters too
        answers.pop("constant_parameters", None)
    return {key: _exactly(unlimited(key) == is_taken) for key, is_taken in answers.items()}


def _opened(argument: Argument, x: Operand) -> Operand:
    is_computed = isinstance(argument, Tensor) and x.data is None
    return replace(x, shape=(None, *x.shape[1:])) if is_computed and x.shape else x


def _broadcast(use: Use) -> Use | None:
    last, shape = use.inputs[-1][0], use.inputs[0][1].shape or ()
    return use.edited(lambda a, x: resized(x, shape[-1:] if shape[1:] else [1]) if a is last else x)


def _before_last_axis(use: Use) -> Use | None:
    rank = len(use.inputs[0][1].shape or ())
    return edits.with_parameters(use, {"axis": rank - 2}) if rank > 1 else None
