"""Rules for the functions of nncli's own extension, and for its integer arithmetic."""

import math

import numpy as np

from nncli.graph import Builder, Ref
from nncli.model import constant, tensor
from nncli.ops.arguments import B8, F32, I32, Q8_SIGNED
from nncli.rewrite.composing.terms import Term
from nncli.rewrite.composing.writer import Writer
from nncli.rewrite.forms import convert, reshape, stored_as_floats, truncated_as_stored
from nncli.rewrite.rule import Fidelity, Results, Site, dims_of, is_float, require, rule
from nncli.rewrite.rules.movement import as_bytes

ARCTANGENT_DEGREE = 8  # from 0 to 1, the polynomial is off by less than float32 rounds
_PAIRWISE = {
    "REDUCE_MAX": "MAXIMUM",
    "REDUCE_MIN": "MINIMUM",
    "REDUCE_PROD": "MUL",
    "REDUCE_SUM": "ADD",
}


@rule("COS as 1 − 2 × SIN(x/2)²", "COS", fidelity=Fidelity.ROUNDING)
def cosine_as_sine(site: Site) -> Results:
    """Adding π/2 would round a large angle, and halving it does not."""
    add = site.builder.add
    sine = add("SIN", add("MUL", site.x, [0.5]))
    return add("ADD", add("MUL", add("MUL", sine, sine), [-2.0]), [1.0])


@rule("ROUND as FLOOR and SELECT", "ROUND")
def round_as_floor(site: Site) -> Results:
    add = site.builder.add
    below = add("FLOOR", site.x)
    fraction, half = add("SUB", site.x, below), add("MUL", below, [0.5])
    is_odd_tie = add(
        "LOGICAL_AND", add("EQUAL", fraction, [0.5]), add("LESS", add("FLOOR", half), half)
    )
    goes_up = add("LOGICAL_OR", add("GREATER", fraction, [0.5]), is_odd_tie)
    return add("SELECT", goes_up, add("ADD", below, [1.0]), below)


def _integer_sign(builder: Builder, x: Ref) -> Ref:
    return builder.add("MINIMUM", builder.add("MAXIMUM", x, [-1]), [1])


@rule("SIGN as a clamp", "SIGN")
def sign_as_clamp(site: Site) -> Results:
    if not is_float(site.y):
        return _integer_sign(site.builder, site.x)
    add = site.builder.add
    x = add("RELU1", site.x)
    return add("SELECT", add("EQUAL", x, [0.0]), x, add("DIV", x, add("ABS", x)))


@rule("ATAN2 as a polynomial", "ATAN2", fidelity=Fidelity.ROUNDING)
def arctangent_as_polynomial(site: Site) -> Results:
    """It finds an angle of up to 45°, and reflects that into place."""
    builder, add = site.builder, site.builder.add
    a, b = (convert(builder, "CAST", x, tensor(F32)) for x in site.tensors)
    rise, run = add("ABS", a), add("ABS", b)
    shorter = add("MINIMUM", rise, run)
    slope = add("DIV", shorter, add("MAXIMUM", rise, run))
    # 0/0 counts as 0, and ∞/∞ as 1.
    slope = add("SELECT", add("EQUAL", slope, slope), slope, add("MINIMUM", shorter, [1.0]))

    fit = np.polynomial.Chebyshev.interpolate(
        lambda square: np.arctan(square**0.5) / square**0.5, ARCTANGENT_DEGREE, (0, 1)
    )
    first, *others, last = fit.convert(kind=np.polynomial.Polynomial).coef
    square = add("MUL", slope, slope)
    terms = add("MUL", square, [last])
    for coefficient in reversed(others):
        terms = add("MUL", add("ADD", terms, [coefficient]), square)
    angle = add("MUL", add("ADD", terms, [first]), slope)

    zeros = add("MUL", slope, [0.0])  # in the result's shape, as SELECT does not broadcast

    def is_negative(x: Ref) -> Ref:
        """So is −0, whose reciprocal is."""
        return add("LESS", add("ADD", x, add("DIV", [1.0], x)), zeros)

    for is_reflected, total in (
        (add("GREATER", rise, run), math.pi / 2),
        (is_negative(b), math.pi),
        (is_negative(a), 0.0),
    ):
        angle = add("SELECT", is_reflected, add("SUB", [total], angle), angle)
    return convert(builder, "CAST", angle, site.y)


@rule("FLOOR_MOD of integers as DIV, MUL and SUB", "FLOOR_MOD")
def integer_remainder(site: Site) -> Results:
    require(site.y.type is I32, "it is not in int32")
    add, (a, b) = site.builder.add, site.tensors
    remainder = add("SUB", a, add("MUL", add("DIV", a, b), b))
    if b.operand.data is not None and b.operand.value().all():
        return remainder
    sign = _integer_sign(site.builder, b)
    return add("MUL", remainder, add("MUL", sign, sign))


@rule("FLOOR_MOD of floats as DIV, FLOOR, MUL and SUB", "FLOOR_MOD", fidelity=Fidelity.APPROXIMATE)
def float_remainder(site: Site) -> Results:
    """Where the quotient rounds up to a whole number, the result is off by b."""
    require(is_float(site.y), "it is not in floats")
    add, (a, b) = site.builder.add, site.tensors
    return add("SUB", a, add("MUL", add("FLOOR", add("DIV", a, b)), b))


@rule("CUMSUM as sums of shifted copies", "CUMSUM", fidelity=Fidelity.ROUNDING)
def running_sum_in_steps(site: Site) -> Results:
    """Each step doubles how many elements a result has added."""
    builder, x, axis = site.builder, site.x, site.op.x.axis(site.op.axis)
    dims = dims_of(x)
    if is_float(site.y):
        return Term.of(Writer(builder), x).accumulated(axis, Term.__add__).ref
    for shift in (2**step for step in range((dims[axis] - 1).bit_length())):
        sources = np.arange(dims[axis]) - shift  # they are gathered, as NNAPI joins no integers
        exists = (sources >= 0).astype(np.int32).reshape(-1, *[1] * len(dims[axis + 1 :]))
        earlier = builder.add("GATHER", x, constant(np.maximum(sources, 0)), axis=axis)
        x = builder.add("ADD", x, builder.add("MUL", earlier, constant(exists)))
    return x


@rule("a reduction of integers in pairs", *_PAIRWISE, takes_widened=True)
def reduction_in_pairs(site: Site) -> Results:
    require(site.y.type is I32, "it is not in int32")
    builder, x, combine = site.builder, site.x, _PAIRWISE[site.type]

    def part(x: Ref, axis: int, start: int, count: int) -> Ref:
        begin, size = [0] * len(dims_of(x)), list(dims_of(x))
        begin[axis], size[axis] = start, count
        return builder.add("SLICE", x, begin=begin, size=size)

    for axis in site.op.reduced_axes:
        unpaired = []
        while half := (extent := dims_of(x)[axis]) // 2:
            unpaired += [part(x, axis, extent - 1, 1)] if extent % 2 else []
            x = builder.add(combine, part(x, axis, 0, half), part(x, axis, half, half))
        for last in unpaired:
            x = builder.add(combine, x, last)
    return reshape(builder, x, dims_of(site.y))


@rule("a CAST of booleans or int8 in steps", "CAST", takes_widened=True)
def cast_in_steps(site: Site) -> Results:
    builder, x, y = site.builder, site.x, site.y
    require(len({x.operand.type, y.type}) == 2, "it keeps the type")
    require({x.operand.type, y.type} & {B8, Q8_SIGNED}, "it casts neither booleans nor int8")
    if x.operand.type is B8:
        x = as_bytes(builder, x)
    elif x.operand.quantized:
        x = stored_as_floats(builder, x)
    if y.type is B8:
        return builder.add("NOT_EQUAL", x, constant([0], x.operand.type))
    if y.type is Q8_SIGNED:
        return truncated_as_stored(builder, x, y)
    return convert(builder, "CAST", x, y)


@rule("constants folded", "RANGE", "SHAPE", takes_new_forms=True)
def as_constant(site: Site) -> Results:
    if site.type == "SHAPE":
        return site.builder.constant(dims_of(site.source_tensors[0]))
    return site.builder.constant(np.arange(*dims_of(site.y)))
