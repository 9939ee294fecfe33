"""The respects in which a use of an operation can differ from one that a device takes."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from nncli.devices.probing import edits
from nncli.devices.probing.use import Use, plainest
from nncli.errors import either
from nncli.model import OperandType, Type, format_shape
from nncli.ops import Bool, Choice, Float, Int, Ints, Many, OneOf
from nncli.ops.arguments import I32, Q8_CHANNEL, Argument, Parameter
from nncli.ops.signature import expected_type

Edit = Callable[[Use], Use | None]

# Limits are small numbers, or lie at a power of two.
STEPS = (*range(1, 17), *(2**n - less for n in range(5, 31) for less in (1, 0)))
RARER_FORMS = ("pad_left", "width_scale")  # by their first parameter


class Change(NamedTuple):
    edit: Edit
    wanted: str  # follows "but it takes"
    cause: str
    fix: str = ""


@dataclass(frozen=True, eq=False)
class Aspect:
    name: str
    actual: str
    changes: Sequence[Change]  # the likeliest to be accepted first
    is_scale: bool = False  # the changes rise towards the actual value, and so can be bisected
    is_unusual: bool = True  # its first change is towards what more devices take


def steps_below(actual: int, least: int = 1) -> list[int]:
    return [n for n in (0, *STEPS) if least <= n < actual]


def structure(use: Use) -> list[Aspect]:
    """All but the types and the `particulars`, in an order in which they can be changed."""
    finders = (_unknowns, _lifetimes, _parameters, _forms, _kernel, _shapes)
    return [aspect for find in finders for aspect in find(use) if aspect.changes]


def particulars(use: Use) -> list[Aspect]:
    """What sets a use apart from others that are alike: its size, scales and constants."""
    found = []
    if len(set(indexes := use.op.tensor_indexes)) < len(indexes):
        apart = Change(Use.edited, "two tensors", "one tensor read twice")
        found.append(Aspect("twice", "it reads one tensor twice", [apart]))
    if names := [argument.name for argument, x in use.inputs if x.data is not None]:
        plain = Change(edits.with_plain_values, "other values", "the values of a constant")
        found.append(Aspect("values", f"the values of {either(names)} are refused", [plain]))
    if quantized := [(a.name, x) for a, x in use.tensors if x.quantized and not x.channels]:
        actual = ", ".join(
            f"{name} has scale {x.scale:.4g} and zero point {x.zero_point}"
            for name, x in quantized[:3]
        )
        edit = partial(edits.with_types, types=use.op.match.row.types)
        plain = Change(edit, "equal scales with zero points in the middle", "scales or zero points")
        found.append(Aspect("scales", actual, [plain]))
    argument, largest = max(use.tensors, key=lambda pair: _longest(pair[1].shape))
    smaller = [
        Change(partial(edits.capped, most=n), f"extents up to {n:,}", f"an extent above {n:,}")
        for n in steps_below(_longest(largest.shape), edits.PLAIN_EXTENT)
    ]
    actual = f"{argument.name} is {format_shape(largest.shape)}"
    return found + [Aspect("size", actual, smaller, is_scale=True)] * bool(smaller)


def _longest(shape: Sequence[int | None] | None) -> int:
    return max(filter(None, shape or ()), default=0)


def types(use: Use) -> Aspect:
    """The other rows of the declaration's types, the nearest first."""
    own = use.op.match.row.types
    rows = [row.types for row in use.op.signature.rows if row.types != own]
    rows.sort(key=lambda row: sum(_distance(own[name], row[name]) for name in own))
    actual = " and ".join(f"{name} is {type}" for type, name in _first_of_each(use, own).items())
    return Aspect("types", actual, [_type_change(use, row) for row in rows])


def _distance(a: Type, b: Type) -> int:
    assert isinstance(a, OperandType) and isinstance(b, OperandType)
    is_other_kind = a.is_quantized != b.is_quantized or (a is I32) != (b is I32)
    return (a != b) * (1 + (b is Q8_CHANNEL) + 2 * is_other_kind)


def _first_of_each(use: Use, row: Mapping[str, Type]) -> dict[Type | None, str]:
    """The first tensor of each of the row's types. A bias only follows the others."""
    names: dict[Type | None, str] = {}
    for argument, _ in use.tensors:
        if argument.type in row and argument.name != "bias":
            names.setdefault(expected_type(argument, row), argument.name)
    return names


def _type_change(use: Use, row: Mapping[str, Type]) -> Change:
    own = use.op.match.row.types
    edit = partial(edits.with_types, types=row)
    changed = [own[name] for name in own if own[name] != row[name]]
    wanted = " with ".join(map(str, _first_of_each(use, row)))
    if changed == [Q8_CHANNEL]:
        return Change(edit, wanted, "per-channel weights", "quantize the model per tensor")
    return Change(edit, wanted, f"no {use.op.name} for {changed[0]}")


def _unknowns(use: Use) -> Iterator[Aspect]:
    for argument, x in use.inputs:
        if x.dims is None:
            fix = "fix the sizes of the model's inputs"
            known = Change(
                edits.with_known_shapes, "known shapes", "a shape that is not static", fix
            )
            yield Aspect("shapes", f"{argument.name} is {format_shape(x.shape)}", [known])
            break
    arguments = use.op.signature.arguments
    if names := [name for name in use.op.pending if isinstance(arguments[name], Parameter)]:
        cause = "a parameter that is not constant"
        fixed = Change(edits.with_constant_parameters, "a constant", cause)
        yield Aspect("parameters", f"{names[0]} is not a constant", [fixed])


def _lifetimes(use: Use) -> Iterator[Aspect]:
    is_alone = len(use.graph.inputs) == 1
    for name, (argument, x) in {pair[0].name: pair for pair in use.inputs}.items():
        if x.data is not None:
            edit = partial(edits.without_constants, names=[name])
            change = Change(edit, "one that is given at run time", f"a constant {name}")
            yield Aspect(name, f"{name} is a constant", [change], is_unusual=False)
        elif not (is_alone or isinstance(argument, Many) or argument is use.inputs[0][0]):
            edit = partial(edits.with_constants, names=[name])
            change = Change(edit, "a constant", f"{name} that is not constant")
            yield Aspect(name, f"{name} is not a constant", [change])


def _setting(**parameters: Any) -> Edit:
    return partial(edits.with_parameters, values=parameters)


def _parameters(use: Use) -> Iterator[Aspect]:
    groups = defaultdict(list)  # stride_w and stride_h change together, as do the four paddings
    for name in use.parameters:
        stem = "padding" if name.startswith("pad_") else re.sub("_[wh]$", "", name)
        groups["kernel" if stem == "filter" else stem].append(name)
    for stem, names in groups.items():
        argument, value = use.op.signature.arguments[names[0]], use.parameters[names[0]]
        is_count = type(argument) is Int and isinstance(argument, Int) and argument.min is not None
        if is_count and stem != "axis":
            values = [use.parameters[name] for name in names]
            shown = " × ".join(map(str, values[::-1])) if len(names) == 2 else max(values)
            changes = [
                _at_most(stem, n, partial(edits.clamped, names=names, most=n))
                for n in steps_below(max(values), plainest(argument))
            ]
            yield Aspect(stem, f"{stem} is {shown}", changes, is_scale=True)
        elif stem == "nchw":
            layouts = ["NCHW", "NHWC"][:: 1 if value else -1]
            other = Change(_setting(nchw=not value), layouts[1], f"{layouts[0]} layout")
            yield Aspect(stem, f"the layout is {layouts[0]}", [other], is_unusual=value)
        else:
            options = _options(use, argument, value)
            changes = [
                Change(
                    _setting(**dict.fromkeys(names, other)),
                    _shown(other),
                    f"{stem} {_shown(value)}",
                )
                for other in options
                if other != value
            ]
            is_unusual = options[:1] != [value]
            yield Aspect(stem, f"{stem} is {_shown(value)}", changes, is_unusual=is_unusual)


def _at_most(name: str, most: int, edit: Edit) -> Change:
    return Change(edit, f"at most {most:,}", f"{name} above {most:,}")


def _options(use: Use, argument: Argument, value: Any) -> list[Any]:
    """Values that a parameter might take, the plainest first. Many will not be valid."""
    rank = edits.rank_of(use)
    if isinstance(argument, Choice):
        return list(argument.among)
    if isinstance(argument, Bool):
        return [False, True]
    if argument.name == "axis":
        axes = range(rank - 1, -1, -1)
        return [value if rank and axis == value % rank else axis for axis in axes]
    if argument.name == "axes":
        return [[1, 2], *([axis] for axis in range(rank - 1, -1, -1))]
    if argument.name == "perm":
        return [[*range(rank - 2), rank - 1, rank - 2], [0, 3, 1, 2], list(range(rank))]
    if isinstance(argument, Ints) and argument.rank == 2:  # paddings, which may be only spatial
        return [[[0, 0], *value[1:-1], [0, 0]]] if len(value) > 2 else []
    if type(argument) is Ints:
        return [[1] * len(value)]
    if isinstance(argument, Int | Float) and argument.default is not None:
        return [argument.default, *([1] if argument.default == 0 else [])]
    return []


def _shown(value: Any) -> str:
    return getattr(value, "name", None) or (
        f"{value:g}" if isinstance(value, float) else str(value)
    )


def _forms(use: Use) -> Iterator[Aspect]:
    """Such as explicit padding in place of a scheme."""
    given = {argument.name for argument, _ in use.op.given}
    for element in use.op.inputs:
        if isinstance(element, OneOf):
            own, *others = sorted(element.alternatives, key=lambda run: run[0].name not in given)
            changes = [
                Change(
                    _setting(**{a.name: plainest(a) for a in run}),
                    f"the form with {run[0].name}",
                    f"the form with {own[0].name}",
                )
                for run in others
                if not any(isinstance(argument, Ints) for argument in run)
            ]
            actual, is_unusual = f"it has the form with {own[0].name}", own[0].name in RARER_FORMS
            yield Aspect("form", actual, changes, is_unusual=is_unusual)


def _kernel(use: Use) -> Iterator[Aspect]:
    if edits.has_filter(use) and (dims := use.op.filter.operand.dims):
        _, height, width, _ = dims
        changes = [
            _at_most(
                "kernel", n, partial(edits.with_kernel, height=min(height, n), width=min(width, n))
            )
            for n in steps_below(max(height, width))
        ]
        yield Aspect("kernel", f"kernel is {height} × {width}", changes, is_scale=True)


def _shapes(use: Use) -> Iterator[Aspect]:
    if not use.inputs:
        return
    if count := sum(isinstance(argument, Many) for argument, _ in use.inputs):
        changes = [
            _at_most("inputs", n, partial(edits.with_count, count=n)) for n in steps_below(count, 2)
        ]
        yield Aspect("count", f"it has {count} inputs", changes, is_scale=True)

    result = use.results[0][1].dims
    if use.op.is_elementwise and result and any(x.dims != result for _, x in use.inputs):
        actual = " and ".join(f"{a.name} is {format_shape(x.shape)}" for a, x in use.inputs)
        yield Aspect(
            "broadcast", actual, [Change(edits.without_broadcast, "equal shapes", "broadcasting")]
        )

    first = use.inputs[0][1].shape or ()
    if len(first) == 4 and first[0]:
        changes = [
            _at_most("batch", n, partial(edits.with_extent, axis=0, extent=n))
            for n in steps_below(first[0])
        ]
        yield Aspect("batch", f"the batch is {first[0]}", changes, is_scale=True)

    if rank := edits.rank_of(use):
        name = next(a.name for a, x in use.tensors if len(x.shape or ()) == rank)
        changes = [
            Change(
                partial(edits.with_rank, rank=n),
                f"rank {n}",
                f"rank {'above' if n < rank else 'below'} {n}",
            )
            for n in sorted(range(1, max(rank, 5)), key=lambda n: (abs(n - rank), -n))
            if n != rank
        ]
        yield Aspect("rank", f"{name} has rank {rank}", changes, is_unusual=False)
