"""Functions of each element, and of each pair of elements that broadcasting brings together."""

import math

from nncli.checking.fuzzing.draft import OperationDraft
from nncli.checking.fuzzing.generators.table import Generates
from nncli.checking.fuzzing.recipe import Sample
from nncli.checking.fuzzing.values import ANY, NON_NEGATIVE, NON_ZERO, POSITIVE, Domain
from nncli.model import TENSOR_INT64, Dims, to_float32
from nncli.ops.arguments import B8, I32, Q8_CHANNEL
from nncli.ops.families.activations import SWISH_HEADROOM_BITS
from nncli.ops.families.arithmetic import SUM_HEADROOM_BITS
from nncli.ops.numerics.activation import Activation

generates = Generates()


@generates(
    *("ABS", "CAST", "EXP", "FLOOR", "LOGICAL_NOT", "NEG", "RANK", "RELU", "RELU1", "RELU6", "SIN")
)
def unary(d: OperationDraft) -> None:
    if d.types.get("U") is B8:
        d.coarse_probability = 0.9  # or no value would ever be 0
    d.subject(domain=Domain(most=8) if d.operation in ("RELU6", "CAST") else ANY)


@generates("SQRT")
def square_root(d: OperationDraft) -> None:
    d.subject(domain=NON_NEGATIVE)


@generates("LOG", "RSQRT")
def of_positive(d: OperationDraft) -> None:
    d.subject(domain=POSITIVE)
    d.rescale()


@generates("LOGISTIC")
def logistic(d: OperationDraft) -> None:
    d.subject(domain=Domain(most=4))
    d.fix("y", 1 / 256)


@generates("TANH")
def tanh(d: OperationDraft) -> None:
    d.subject(domain=Domain(most=1.5))
    d.fix("y", 1 / 128, 128)


@generates("HARD_SWISH")
def hard_swish(d: OperationDraft) -> None:
    d.subject(domain=Domain(most=4))
    d.rescale(least_scale=d.samples["x"].operand.scale / 2**SWISH_HEADROOM_BITS)


@generates("ELU")
def elu(d: OperationDraft) -> None:
    d.subject()
    d.real("alpha", 0, 4)


@generates("QUANTIZE")
def quantize(d: OperationDraft) -> None:
    d.subject()
    d.rescale(real=d.samples["x"].real)


@generates("DEQUANTIZE")
def dequantize(d: OperationDraft) -> None:
    if d.type_of("x") is Q8_CHANNEL:
        d.channel_axis = d.choices.integer("channel_axis", 0, 3)
    d.subject()


def partner_dims(d: OperationDraft, leader: Sample, most_rank: int) -> Dims:
    """A random shape that broadcasts with the leader's. Either may be the larger on an axis."""
    dims = leader.value.shape
    if not d.choices.chance("broadcasts", 0.35 if d.has_twin(leader) else 0.75):  # twins make joins
        return dims
    return broadcasting_dims(d, dims, most_rank)


def broadcasting_dims(d: OperationDraft, dims: Dims, most_rank: int, beside: int = 1) -> Dims:
    """`beside` is the size of any further axes that the tensor has."""
    rank = d.choices.integer("partner.rank", 1, max(len(dims), min(most_rank, len(dims) + 2)))
    partner, size = [], beside * math.prod(dims)
    for axis in range(-rank, 0):
        own = dims[axis] if -axis <= len(dims) else 1
        if own == 1:
            partner.append(d.extent(f"partner.extent{axis}", size))
            size *= partner[-1]
        else:
            partner.append(own if d.choices.chance(f"partner.follows{axis}", 0.6) else 1)
    return tuple(partner)


def pair(d: OperationDraft, **domains: Domain) -> tuple[Sample, Sample]:
    """Two inputs by name, either of which may be the one that the other follows."""
    names = list(domains)
    leader, follower = reversed(names) if d.choices.chance("swapped", 0.4) else names
    d.subject(leader, domains[leader])
    partner = partner_dims(d, d.samples[leader], min(d.ranks(follower)[-1], d.highest_new_rank))
    d.data(follower, partner, domains[follower], like=maybe_alike(d, follower, d.samples[leader]))
    return d.samples[names[0]], d.samples[names[1]]


def maybe_alike(d: OperationDraft, name: str, first: Sample) -> Sample | None:
    """The tensor whose quantization a further input shares, or None if it gets its own."""
    is_free = not first.operand.quantized or d.choices.chance(f"{name}.own_scale", 0.7)
    return None if is_free else first


def rescale_unless_alike(d: OperationDraft) -> None:
    """Gives the result its own quantization if the inputs differ in theirs, or at random."""
    quantizations = {s.quantization for s in d.samples.values() if s.operand.quantized}
    if len(quantizations) > 1 or d.choices.chance("y.own_scale", 0.3):
        d.rescale()


@generates("ADD", "SUB", "MUL", "DIV")
def arithmetic(d: OperationDraft) -> None:
    a, b = pair(d, a=ANY, b=NON_ZERO if d.operation == "DIV" else ANY)
    if a.type in (I32, TENSOR_INT64):
        d.set(activation=Activation.NONE)
    scales = a.operand.scale, b.operand.scale
    if d.operation == "MUL":
        d.rescale(least_scale=math.prod(scales), product=to_float32(math.prod(scales)))
    else:
        d.rescale(least_scale=2 * max(scales) / 2**SUM_HEADROOM_BITS)


@generates("POW")
def power(d: OperationDraft) -> None:
    pair(d, a=NON_NEGATIVE, b=ANY)


@generates("PRELU")
def prelu(d: OperationDraft) -> None:
    pair(d, x=ANY, alpha=Domain(most=1))
    d.rescale()


@generates("MAXIMUM", "MINIMUM")
def extremum(d: OperationDraft) -> None:
    pair(d, a=ANY, b=ANY)
    rescale_unless_alike(d)


@generates(
    *("EQUAL", "NOT_EQUAL", "GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL"),
    *("LOGICAL_AND", "LOGICAL_OR"),
)
def comparison(d: OperationDraft) -> None:
    d.coarse_probability = 0.7  # or no two values would ever be equal
    pair(d, a=ANY, b=ANY)


@generates("SELECT")
def select(d: OperationDraft) -> None:
    dims = d.subject("a")
    d.data("b", dims, like=maybe_alike(d, "b", d.samples["a"]))
    d.data("condition", dims)
    rescale_unless_alike(d)
