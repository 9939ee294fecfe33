"""The operations of nncli's own extension. One that widens a standard one shares its generator."""

import math

import numpy as np

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.elementwise import pair, partner_dims
from nncli.checking.fuzzing.generators.movement import new_dims
from nncli.checking.fuzzing.generators.table import Generates
from nncli.checking.fuzzing.values import ANY, NON_ZERO, Domain
from nncli.model import Dims, tensor
from nncli.ops.arguments import B8, I32
from nncli.ops.extra.indexing import Combination
from nncli.ops.extra.low_bit import BITS
from nncli.ops.extra.widened import EVERY_TYPE

generates = Generates()


@generates("CAST_INT64", "COS", "ERF", "GELU", "ROUND", "SIGN")
def unary(d: OperationDraft) -> None:
    d.subject(domain=Domain(most=5))


@generates("ATAN2", "FLOOR_MOD")
def binary(d: OperationDraft) -> None:
    pair(d, a=ANY, b=NON_ZERO if d.operation == "FLOOR_MOD" else ANY)


@generates("CUMSUM")
def cumulative_sum(d: OperationDraft) -> None:
    d.set(axis=d.axis("axis", len(d.subject())))


@generates("FAKE_QUANTIZE")
def fake_quantize(d: OperationDraft) -> None:
    d.set(axis=d.axis("axis", len(d.subject())))
    d.parameter("rounding")


@generates("DEQUANTIZE_BLOCKS")
def dequantize_blocks(d: OperationDraft) -> None:
    *rows, length = d.subject()
    blocks = math.gcd(length, d.choices.integer("blocks", 1, 8))
    d.weights("scales", (*rows, blocks), Domain(most=0.1))
    d.weights("zero_points", (*rows, blocks) if d.choices.chance("each", 0.5) else (1,))
    d.set(bits=d.choices.pick("bits", BITS))


@generates("SHAPE")
def shape_of(d: OperationDraft) -> None:
    anchor = d.surroundings.anchor
    d.types["T"] = anchor.type if anchor else d.choices.pick("type", EVERY_TYPE)
    d.subject()


@generates("RANGE")
def range_(d: OperationDraft) -> None:
    d.set(length=[d.extent("length")])


@generates("RANDOM_UNIFORM")
def random_uniform(d: OperationDraft) -> None:
    d.set(dims=new_dims(d, "y", d.highest_new_rank))
    d.parameter("seed", most=2**31 - 1)


@generates("BROADCAST")
def broadcast(d: OperationDraft) -> None:
    d.subject()
    d.set(dims=partner_dims(d, d.samples["x"], d.highest_new_rank))


@generates("NONZERO")
def nonzero(d: OperationDraft) -> None:
    d.result_operands = [tensor(I32, (None, len(d.subject())), name="y")]


@generates("GATHER_ND")
def gather_nd(d: OperationDraft) -> None:
    _positions(d)


@generates("SCATTER_ND")
def scatter_nd(d: OperationDraft) -> None:
    dims, x = _positions(d), d.samples["x"]
    d.data("updates", dims, like=x)
    if x.operand.quantized or x.type is B8:
        d.set(combination=Combination.REPLACE)


def _positions(d: OperationDraft) -> Dims:
    """Chooses x and indices, and gives the shape of the slices that they name."""
    dims = d.subject()
    extents = np.array(dims[: d.choices.integer("depth", 1, len(dims))])
    shape = (*new_dims(d, "indices", 3, math.prod(dims[len(extents) :]))[1:], len(extents))
    lowest = -extents * d.parameter("wraps")
    positions = d.recorded("indices", shape)
    if positions is None:
        positions = d.choices.stream("indices").integers(lowest, extents, shape)
    d.given("indices", positions.clip(lowest, extents - 1))
    return (*shape[:-1], *dims[len(extents) :]) or (1,)


@generates("SELECT_V2")
def broadcasting_select(d: OperationDraft) -> None:
    first, second = ("b", "a") if d.choices.chance("swapped", 0.4) else ("a", "b")
    d.subject(first)
    leader = d.samples[first]
    d.data(second, partner_dims(d, leader, d.highest_new_rank), like=leader)
    dims = np.broadcast_shapes(leader.value.shape, d.samples[second].value.shape)
    own = dims[-d.choices.integer("condition.rank", 1, len(dims)) :]
    follows = (d.choices.chance(f"condition.follows{axis}", 0.6) for axis in range(-len(own), 0))
    d.data("condition", tuple(n if each else 1 for n, each in zip(own, follows, strict=True)))
