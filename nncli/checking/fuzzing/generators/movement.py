"""Operations that only move, copy or pick values."""

import math
from collections.abc import Sequence

import numpy as np

from nncli.checking.fuzzing.choices import Unfit
from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.elementwise import maybe_alike, rescale_unless_alike
from nncli.checking.fuzzing.generators.table import Generates
from nncli.checking.fuzzing.generators.weighted import divisors
from nncli.checking.fuzzing.values import ANY, random_values
from nncli.model import Dims, tensor
from nncli.ops.families.padding import Mirror
from nncli.ops.families.randomized import Projection

generates = Generates()

WIDEST_PADDING = 3


def new_dims(d: OperationDraft, label: str, most_rank: int, beside: int = 1) -> Dims:
    dims: list[int] = []
    for axis in range(d.choices.integer(f"{label}.rank", 1, most_rank)):
        dims.append(d.extent(f"{label}.extent{axis}", beside * math.prod(dims)))
    return tuple(dims)


@generates("RESHAPE")
def reshape(d: OperationDraft) -> None:
    rest, shape = math.prod(d.subject()), []
    for axis in range(
        d.choices.integer("y.rank", 1, min(d.ranks("x")[-1], d.highest_new_rank)) - 1
    ):
        shape.append(d.choices.pick(f"y.extent{axis}", divisors(rest)))
        rest //= shape[-1]
    shape.append(rest)
    if d.choices.chance("inferred", 0.3):
        shape[d.axis("inferred.axis", len(shape))] = -1
    d.set(new_shape=shape)


@generates("SQUEEZE")
def squeeze(d: OperationDraft) -> None:
    if not d.step.draws:  # a new input gets an axis to squeeze
        d.choices.record(f"x.extent{-d.choices.stream('unit').integers(1, 3)}", 1, 1)
    dims = d.subject()
    units = [axis - len(dims) for axis, extent in enumerate(dims) if extent == 1]
    chosen = [axis for axis in units if not d.choices.chance(f"kept{axis}", 0.3)]
    if not chosen:
        raise Unfit("there is nothing to squeeze")
    if not d.choices.chance("negative", 0.3):
        chosen = [axis + len(dims) for axis in chosen]
    d.set(axes=None if d.choices.chance("omitted", 0.25) else chosen)


@generates("EXPAND_DIMS")
def expand_dims(d: OperationDraft) -> None:
    d.set(axis=d.axis("axis", len(d.subject()) + 1))


@generates("FILL")
def fill(d: OperationDraft) -> None:
    d.set(dims=new_dims(d, "y", 5))
    if d.surroundings.pool:
        d.weights("value", ())
    else:
        d.input("value", ())


@generates("TRANSPOSE")
def transpose(d: OperationDraft) -> None:
    remaining = list(range(len(d.subject())))[::-1]
    perm = [
        remaining.pop(d.choices.integer(f"perm[{n}]", 0, len(remaining) - 1))
        for n in range(len(remaining))
    ]
    d.set(perm=None if perm == [1, 0] and d.choices.chance("omitted", 0.5) else perm)


@generates("REVERSE")
def reverse(d: OperationDraft) -> None:
    d.set(axes=[d.axis("axis", len(d.subject()), may_be_negative=False)])


def _parts(d: OperationDraft, label: str, most: int) -> int:
    """Sets an axis, and gives a number of equal parts that it can be cut into."""
    dims = d.subject()
    d.set(axis=d.axis("axis", len(dims)))
    counts = [n for n in divisors(dims[d.parameters["axis"]]) if n <= most]
    return d.choices.pick(label, counts[1:] + counts[:1])


@generates("CHANNEL_SHUFFLE")
def channel_shuffle(d: OperationDraft) -> None:
    d.set(groups=_parts(d, "groups", most=16))


@generates("SPLIT")
def split(d: OperationDraft) -> None:
    d.result_count = _parts(d, "count", most=5)
    d.set(count=d.result_count)


@generates("DEPTH_TO_SPACE", "SPACE_TO_DEPTH")
def square_blocks(d: OperationDraft) -> None:
    block = d.choices.pick("block_size", [2, 2, 3, 4, 1])
    from_depth = d.operation == "DEPTH_TO_SPACE"
    d.subject(multiples=(1, 1, 1, block * block) if from_depth else (1, block, block, 1))
    d.set(block_size=block)


def _block(d: OperationDraft) -> list[int]:
    d.set(block_size=[d.choices.integer(f"block_{axis}", 1, 3, plain=2) for axis in "hw"])
    return list(d.parameters["block_size"])


@generates("BATCH_TO_SPACE_ND")
def batch_to_space(d: OperationDraft) -> None:
    d.subject(multiples=(math.prod(_block(d)), 1, 1, 1))


@generates("SPACE_TO_BATCH_ND")
def space_to_batch(d: OperationDraft) -> None:
    paddings = []
    for axis, extent, block in zip("hw", d.subject()[1:3], _block(d), strict=True):
        before = d.choices.integer(f"before_{axis}", 0, WIDEST_PADDING)
        extra_blocks = d.choices.integer(f"after_{axis}", 0, 1)
        paddings.append([before, -(extent + before) % block + extra_blocks * block])
    d.set(paddings=paddings)


def _pad(d: OperationDraft, widest: Sequence[int]) -> None:
    def widths(axis: int, most: int) -> list[int]:
        is_padded = d.choices.chance(f"padded{axis}", 0.6)
        return [
            d.choices.integer(f"{end}{axis}", 0, most * is_padded) for end in ("before", "after")
        ]

    d.set(paddings=[widths(axis, most) for axis, most in enumerate(widest, -len(widest))])


@generates("PAD", "PAD_V2")
def pad(d: OperationDraft) -> None:
    _pad(d, [WIDEST_PADDING] * len(d.subject()))
    x = d.samples["x"]
    one = tensor(x.type, [1], *x.quantization)
    d.set(value=random_values(d.choices.stream("value"), one, ANY, coarse=False).item())


@generates("MIRROR_PAD")
def mirror_pad(d: OperationDraft) -> None:
    edge = d.parameter("mode") is Mirror.REFLECT
    _pad(d, [min(extent - edge, WIDEST_PADDING) for extent in d.subject()])


@generates("TILE")
def tile(d: OperationDraft) -> None:
    d.set(
        multiples=[
            d.choices.pick(f"multiple{n}", [1, 1, 2, 3]) for n in range(-len(d.subject()), 0)
        ]
    )


@generates("CONCATENATION")
def concatenation(d: OperationDraft) -> None:
    count = d.choices.pick("count", [2, 2, 2, 3, 4, 1])
    first = d.choices.integer("first", 0, count - 1)
    dims = d.subject(f"xs[{first}]")
    axis = d.axis("axis", len(dims), may_be_negative=False)
    for name in (f"xs[{n}]" for n in range(count) if n != first):
        extent = dims[axis]
        if d.choices.chance(f"{name}.own_extent", 0.6):
            extent = d.extent(f"{name}.extent", math.prod(dims) // extent)
        like = maybe_alike(d, name, d.samples[f"xs[{first}]"])
        d.data(name, (*dims[:axis], extent, *dims[axis + 1 :]), like=like)
    d.set(axis=axis)
    rescale_unless_alike(d)


@generates("PACK")
def pack(d: OperationDraft) -> None:
    dims = d.subject("xs[0]")
    for n in range(1, d.choices.pick("count", [2, 3, 4, 1])):
        d.data(f"xs[{n}]", dims, like=d.samples["xs[0]"])
    d.set(axis=d.axis("axis", len(dims) + 1, may_be_negative=False))


def _span(d: OperationDraft, axis: int, extent: int) -> tuple[int, int]:
    """The first index taken, and how many are."""
    if not d.choices.chance(f"cut{axis}", 0.6):
        return 0, extent
    begin = d.choices.integer(f"begin{axis}", 0, extent - 1)
    return begin, d.choices.integer(f"size{axis}", 1, extent - begin)


@generates("SLICE")
def slice_(d: OperationDraft) -> None:
    dims = d.subject()
    begins, sizes = [], []
    for axis in range(-len(dims), 0):
        begin, size = _span(d, axis, dims[axis])
        takes_rest = begin + size == dims[axis] and d.choices.chance(f"rest{axis}", 0.3)
        begins.append(begin)
        sizes.append(-1 if takes_rest else size)
    d.set(begin=begins, size=sizes)


@generates("STRIDED_SLICE")
def strided_slice(d: OperationDraft) -> None:
    dims = d.subject()
    bounds: dict[str, list[int]] = {"begin": [], "end": [], "strides": []}
    masks = dict.fromkeys(("begin_mask", "end_mask", "shrink_mask"), 0)
    for position, extent in enumerate(dims):
        axis = position - len(dims)
        begin, size = _span(d, axis, extent)
        stride = d.choices.pick(f"stride{axis}", [1, 1, 1, 2, 3, -1, -2])
        if d.choices.chance(f"shrunk{axis}", 0.12):
            size, stride = 1, 1
            masks["shrink_mask"] |= 1 << position
        else:
            for mask in ("begin_mask", "end_mask"):
                masks[mask] |= d.choices.chance(f"{mask}{axis}", 0.2) << position
        end = begin + size
        if stride < 0:  # counted from the end, as −1 cannot mean "before the first"
            begin, end = end - 1, begin - 1 - extent
        elif d.choices.chance(f"negative{axis}", 0.25):
            begin -= extent
        for name, number in (("begin", begin), ("end", end), ("strides", stride)):
            bounds[name].append(number)
    d.set(**bounds, **masks)


def _indices(d: OperationDraft, name: str, dims: Dims, below: int) -> None:
    earlier = d.recorded(name, dims)
    d.given(
        name,
        d.choices.stream(name).integers(0, below, dims) if earlier is None else earlier % below,
    )


@generates("GATHER")
def gather(d: OperationDraft) -> None:
    dims = d.subject()
    d.set(axis=d.axis("axis", len(dims)))
    extent = dims[d.parameters["axis"]]
    _indices(d, "indices", new_dims(d, "indices", 3, math.prod(dims) // extent), extent)


@generates("EMBEDDING_LOOKUP")
def embedding_lookup(d: OperationDraft) -> None:
    rows, *row = d.subject()
    _indices(d, "indices", (d.extent("count", math.prod(row)),), rows)


@generates("HASHTABLE_LOOKUP")
def hashtable_lookup(d: OperationDraft) -> None:
    rows, *row = d.subject()
    keys = np.cumsum(d.choices.stream("keys").integers(1, 3, rows))
    d.given("keys", keys)
    _indices(d, "lookups", (d.extent("count", math.prod(row)),), int(keys[-1]) + 2)
    d.fix("hits", 1.0)


@generates("LSH_PROJECTION")
def lsh_projection(d: OperationDraft) -> None:
    rows = d.subject()[0]
    d.weights("seeds", (d.choices.integer("functions", 1, 4), d.choices.integer("bits", 1, 8)))
    d.set(mode=d.choices.pick("mode", [Projection.DENSE, *Projection]))
    if d.parameters["mode"] is Projection.DENSE:
        d.weights("weights", (rows,))
