"""Changing one thing about a use of an operation, by what its declaration says."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import cycle, islice, product, starmap
from typing import Any

from nncli.devices.probing.use import Use, at_run_time, filled, plainest, resized
from nncli.model import ChannelQuantization, Operand, OperandType, Type, tensor
from nncli.ops import Image, Ints, Many, Tensor
from nncli.ops.arguments import I32, Q8, Q8_CHANNEL, Argument, Parameter
from nncli.ops.common.rules import FixedQuantization
from nncli.ops.signature import expected_type
from nncli.ops.value import TO_NCHW, TO_NHWC

PLAIN_SCALE = 0.125  # the one that boxes must have
PLAIN_EXTENT = 16  # a whole number of vectors on most hardware
MOST_GUESSES = 32


def has_filter(use: Use) -> bool:
    return {"filter", "stride_w"} <= use.op.signature.arguments.keys()


def with_types(use: Use, types: Mapping[str, Type]) -> Use | None:
    """In a row of the declaration's types, with plain scales and zero points."""
    fixed = {rule.result: rule for rule in use.op.all_rules if isinstance(rule, FixedQuantization)}

    def edit(argument: Argument, operand: Operand) -> Operand:
        type = expected_type(argument, types)
        assert isinstance(type, OperandType)
        if isinstance(argument, Parameter):
            return operand if type is operand.type else _converted(operand, type)
        scale, zero_point, channels = PLAIN_SCALE * type.is_quantized, 128 * (type is Q8), None
        if type is Q8_CHANNEL:
            axis = getattr(use.op, "filter_channel_axis", 0)
            count = (operand.shape or (1,))[axis] or 1
            scale, channels = 0, ChannelQuantization(axis, (PLAIN_SCALE,) * count)
        elif type is I32 and argument.name == "bias" and Q8_CHANNEL not in types.values():
            scale = PLAIN_SCALE**2
        elif type.is_quantized and (rule := fixed.get(argument.name)):
            scale, zero_point = rule.scale, rule.unsigned_zero_point - 128 * (type is not Q8)
        changed = replace(operand, type=type, scale=scale, zero_point=zero_point, channels=channels)
        return changed if operand.data is None else filled(changed)

    return use.edited(edit)


def _converted(parameter: Operand, type: OperandType) -> Operand:
    if parameter.data is None:
        return replace(parameter, type=type)
    return tensor(type).holding(parameter.value() if type.dtype.kind == "f" else 0)


def with_plain_values(use: Use) -> Use | None:
    return use.edited(lambda a, x: filled(x) if isinstance(a, Tensor) and x.data else x)


def with_parameters(use: Use, values: Mapping[str, Any]) -> Use | None:
    """Sets parameters, and changes the tensors that must follow them."""
    nchw = use.parameters.get("nchw", False)

    def edit(argument: Argument, x: Operand) -> Operand:
        if x.shape and isinstance(argument, Image) and values.get("nchw", nchw) != nchw:
            return resized(x, [x.shape[i] for i in (TO_NHWC if nchw else TO_NCHW)])
        if x.dims and argument.name in ("filter", "bias") and "depth_multiplier" in values:
            depth = x.dims[-1] // use.parameters.get("depth_multiplier", 1)
            return resized(x, (*x.dims[:-1], depth * values["depth_multiplier"]))
        return x

    return use.edited(edit, values)


def clamped(use: Use, names: Collection[str], most: int) -> Use | None:
    """With none of these parameters above `most`."""
    given = use.parameters
    return with_parameters(use, {name: min(given[name], most) for name in names if name in given})


def with_kernel(use: Use, height: int, width: int) -> Use | None:
    if not has_filter(use):
        return use.edited(parameters={"filter_h": height, "filter_w": width})

    def edit(argument: Argument, x: Operand) -> Operand:
        if argument.name != "filter" or not x.shape:
            return x
        return resized(x, (x.shape[0], height, width, x.shape[3]))

    # Explicit padding must stay within the window.
    pads = {name: 0 for name in use.parameters if name.startswith("pad_")}
    return use.edited(edit) or use.edited(edit, pads)


def capped(use: Use, most: int) -> Use | None:
    """With no extent above `most`, except a kernel's."""

    def edit(argument: Argument, x: Operand) -> Operand:
        if not (isinstance(argument, Tensor) and x.shape):
            return x
        kept = (1, 2) if argument.name == "filter" and has_filter(use) else ()
        return resized(x, [n if i in kept else n and min(n, most) for i, n in enumerate(x.shape)])

    return use.edited(edit)


def with_extent(use: Use, axis: int, extent: int) -> Use | None:
    """Sets an extent of the first input, and of the other data that is like it on that axis."""
    first = use.inputs[0][1].shape or ()

    def edit(argument: Argument, x: Operand) -> Operand:
        is_data = isinstance(argument, Tensor) and argument.name != "filter"
        if is_data and x.shape and len(x.shape) == len(first) and x.shape[axis] == first[axis]:
            return resized(x, (*x.shape[:axis], extent, *x.shape[axis + 1 :]))
        return x

    return use.edited(edit) if axis < len(first) else None


def without_broadcast(use: Use) -> Use | None:
    shape = use.results[0][1].shape
    return use.edited(lambda a, x: resized(x, shape) if isinstance(a, Tensor) and shape else x)


def with_known_shapes(use: Use) -> Use | None:
    def fixed(usual_rank: int, extent: int) -> Use | None:
        def edit(argument: Argument, x: Operand) -> Operand:
            if x.omitted or x.dims is not None or argument in use.op.match.outputs:
                return x
            rank = argument.rank if isinstance(argument.rank, int) else usual_rank
            shape = enumerate(x.shape or (None,) * rank)
            return resized(x, [n or (extent if axis else 1) for axis, n in shape])

        return use.edited(edit)

    # An unknown extent may have to equal another tensor's.
    known = (n for _, x in use.tensors for n in x.shape or () if n)
    guesses = product((2, 4), dict.fromkeys((PLAIN_EXTENT, *known, 1)))
    return next(filter(None, starmap(fixed, guesses)), None)


def with_constants(use: Use, names: Collection[str]) -> Use | None:
    return use.edited(lambda a, x: filled(x) if a.name in names and x.dims else x)


def without_constants(use: Use, names: Collection[str]) -> Use | None:
    return use.edited(lambda a, x: at_run_time(x) if a.name in names and x.data else x)


def with_constant_parameters(use: Use) -> Use | None:
    pending = [(a, x) for a, x in use.op.given if isinstance(a, Parameter) and x.data is None]
    guesses = {a.name: list(_guesses(use, a, x)) for a, x in pending if not x.omitted}
    for values in islice(product(*guesses.values()), MOST_GUESSES):
        if found := use.edited(parameters=dict(zip(guesses, values, strict=True))):
            return found
    return None


def _guesses(use: Use, argument: Argument, operand: Operand) -> Iterator[Any]:
    if not isinstance(argument, Ints):
        yield from (plainest(argument), 0)
        return
    count = (operand.shape or (None,))[0] or 1
    if argument.rank == 2:
        yield [[0, 0]] * count
        return
    if dims := use.results[0][1].dims:
        yield dims
    yield from ([0] * count, [1] * count, list(range(count)), [-1])


def longest(use: Use) -> int:
    return max((n for _, x in use.tensors for n in x.shape or () if n), default=1)


def rank_of(use: Use) -> int:
    return max(len(operand.shape or ()) for _, operand in use.tensors)


def with_rank(use: Use, rank: int) -> Use | None:
    """Adds or removes leading axes, until the highest rank of its tensors is `rank`."""
    changed: Use | None = use
    while changed and (before := rank_of(changed)) != rank:
        changed = _with_axis(changed) if before < rank else _without_axis(changed)
        if changed and abs(rank_of(changed) - rank) >= abs(before - rank):
            return None
    return changed


def _input_rank(use: Use) -> int:
    return max((len(operand.shape or ()) for _, operand in use.inputs), default=0)


def _with_axis(use: Use) -> Use | None:
    rank, parameters = _input_rank(use), dict[str, Any]()
    for name, value in use.parameters.items():
        if name == "axis":
            parameters[name] = value + (value >= 0)
        elif name in ("axes", "perm"):
            parameters[name] = [0] * (name == "perm") + [n + (n >= 0) for n in value]
        elif name.endswith("_mask"):
            parameters[name] = value << 1
        elif isinstance(value, list):
            first = [0, 0] if isinstance(value[0], list) else int(name != "begin")
            parameters[name] = [first, *value]

    def edit(argument: Argument, x: Operand) -> Operand:
        is_highest = isinstance(argument, Tensor) and x.shape and len(x.shape) == rank
        return resized(x, (1, *(x.shape or ()))) if is_highest else x

    return use.edited(edit, parameters) or use.edited(parameters=parameters)  # RESHAPE's result


def _without_axis(use: Use) -> Use | None:
    rank, parameters = _input_rank(use), dict[str, Any]()
    for name, value in use.parameters.items():
        if name == "axis":
            parameters[name] = value - 1 if value > 0 else max(value, 1 - rank)
        elif name == "axes":
            parameters[name] = sorted({max(n % max(rank, 1) - 1, 0) for n in value})
        elif name == "perm":
            parameters[name] = [n - 1 for n in value if n]
        elif name.endswith("_mask"):
            parameters[name] = value >> 1
        elif name == "new_shape":
            parameters[name] = [-1] + [1] * (rank_of(use) - 2)
        elif isinstance(value, list):
            parameters[name] = value[1:] or value

    def edit(argument: Argument, x: Operand) -> Operand:
        if isinstance(argument, Tensor) and x.shape and len(x.shape) == rank > 1:
            return resized(x, x.shape[1:])
        return x

    return use.edited(edit, parameters)


def with_count(use: Use, count: int) -> Use | None:
    """Cuts a list of inputs short, or repeats it."""
    operands = [x for _, x in use.op.given]
    listed = [n for n, (argument, _) in enumerate(use.op.given) if isinstance(argument, Many)]
    place = slice(listed[0], listed[-1] + 1)
    operands[place] = islice(cycle(operands[place]), count)
    return use.rebuilt(operands, [y for _, y in use.results])
