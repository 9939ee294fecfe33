"""The operations of nncli's own extension. One that widens a standard one shares its generator."""

import math

import numpy as np

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.elementwise import partner_dims
from nncli.checking.fuzzing.generators.movement import new_dims
from nncli.checking.fuzzing.generators.table import Generates
from nncli.checking.fuzzing.values import Domain

generates = Generates()


@generates("CAST_INT64", "ERF", "GELU")
def unary(d: OperationDraft) -> None:
    d.subject(domain=Domain(most=5))


@generates("GATHER_ND")
def gather_nd(d: OperationDraft) -> None:
    dims = d.subject()
    extents = np.array(dims[: d.choices.integer("depth", 1, len(dims))])
    shape = (*new_dims(d, "indices", 3, math.prod(dims[len(extents) :]))[1:], len(extents))
    lowest = -extents * d.parameter("wraps")
    positions = d.recorded("indices", shape)
    if positions is None:
        positions = d.choices.stream("indices").integers(lowest, extents, shape)
    d.given("indices", positions.clip(lowest, extents - 1))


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
