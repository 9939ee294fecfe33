"""Rules for activations and other functions of each element."""

import math

import numpy as np

from nncli.graph import Builder, Ref
from nncli.model import Operand, constant, tensor
from nncli.ops.arguments import F32, I32, Q8_SIGNED
from nncli.ops.numerics.tables import rescaling_table
from nncli.rewrite.editing import as_temporary
from nncli.rewrite.forms import (
    BYTES,
    FLOAT32_EXACT_INTEGERS,
    GELU_CUBIC,
    convert,
    look_up,
    range_quantization,
    real_range,
    values_of,
)
from nncli.rewrite.rule import Fidelity, Results, Site, is_float, require, rule


def _require_floats(site: Site) -> None:
    require(is_float(site.y), "it is not in floats")


@rule("HARD_SWISH as ADD and MUL", "HARD_SWISH", fidelity=Fidelity.ROUNDING)
def hard_swish_in_floats(site: Site) -> Results:
    _require_floats(site)
    builder = site.builder
    gate = builder.add("MUL", builder.add("ADD", site.x, [3.0], activation="RELU6"), [1 / 6])
    return builder.add("MUL", site.x, gate)


@rule("HARD_SWISH as x/2 × RELU1(x/3) + x/2", "HARD_SWISH", fidelity=Fidelity.APPROXIMATE)
def hard_swish_in_halves(site: Site) -> Results:
    """In 8 bits, each of its four steps rounds."""
    builder, x = site.builder, site.x
    is_quantized = x.operand.type in BYTES
    low, high = real_range(x.operand) if is_quantized else (0.0, 0.0)

    def factor(value: float) -> Operand:
        if not is_quantized:
            return constant([value], x.operand.type)
        full = range_quantization(x.operand, 0, value)
        return full.holding([127 if x.operand.type is Q8_SIGNED else 255])

    def result(low: float, high: float) -> Operand | None:
        return range_quantization(x.operand, low, high) if is_quantized else None

    gate_low, gate_high = max(low / 3, -1.0), min(high / 3, 1.0)
    gate = builder.add(
        "MUL", x, factor(1 / 3), activation="RELU1", output=result(gate_low, gate_high)
    )
    half = builder.add("MUL", x, factor(1 / 2), output=result(low / 2, high / 2))
    largest = max(gate_low * low, gate_high * high) / 2
    product = builder.add("MUL", gate, half, output=result(0, largest))
    return builder.add("ADD", product, half, output=site.y)


@rule("an 8-bit function as a lookup table", "HARD_SWISH", "LOGISTIC", "RSQRT", "TANH")
def function_as_table(site: Site) -> Results:
    require(site.x.operand.type in BYTES, "it is not in 8 bits")
    with np.errstate(all="ignore"):
        return look_up(site.builder, site.x, site.op.table, site.y)


@rule("rescaling as a lookup table", "MAXIMUM", "MINIMUM", "SELECT")
def rescaling_as_table(site: Site) -> Results:
    require(site.y.type in BYTES, "it is not in 8 bits")
    *condition, a, b = site.tensors
    rescaled = (
        look_up(site.builder, x, rescaling_table(value, site.op.y), site.y)
        for x, value in ((a, site.op.a), (b, site.op.b))
    )
    return site.again(*condition, *rescaled)


@rule("ELU as EXP and arithmetic", "ELU", fidelity=Fidelity.ROUNDING)
def elu_as_exponential(site: Site) -> Results:
    builder, x = site.builder, site.x
    require(site.y.type is F32, "its steps would each round to float16")
    # exp(x) − 1 would lose all of a tiny x, so it is taken as tanh(x/2) × (exp(x) + 1).
    low = builder.add("MINIMUM", x, [0.0])
    halved = builder.add("TANH", builder.add("MUL", low, [0.5]))
    below = builder.add("MUL", halved, builder.add("ADD", builder.add("EXP", low), [1.0]))
    negative = builder.add("MINIMUM", builder.add("MUL", below, [site.op.alpha]), [0.0])
    require(site.op.alpha >= 0, "its alpha is negative")
    return builder.add("ADD", builder.add("RELU", x), negative)


@rule("PRELU as RELU and arithmetic", "PRELU", fidelity=Fidelity.ROUNDING)
def prelu_as_relu(site: Site) -> Results:
    _require_floats(site)
    builder, (x, alpha) = site.builder, site.tensors
    negative = builder.add("MUL", builder.add("MUL", x, [-1.0], activation="RELU"), [-1.0])
    return builder.add("ADD", builder.add("RELU", x), builder.add("MUL", negative, alpha))


@rule("NEG or SUB as MUL by −1", "NEG", "SUB")
def negation_as_product(site: Site) -> Results:
    _require_floats(site)
    *first, last = site.tensors
    negated = site.builder.add("MUL", last, [-1.0])
    return site.builder.add("ADD", *first, negated, **site.parameters) if first else negated


@rule("DIV by a constant as MUL", "DIV", fidelity=Fidelity.ROUNDING)
def division_as_product(site: Site) -> Results:
    require(site.y.type is F32, "it is not in float32")
    a, b = site.tensors
    with np.errstate(all="ignore"):
        reciprocals = 1 / values_of(b)
    is_normal = np.isfinite(reciprocals) & (abs(reciprocals) >= np.finfo(np.float32).tiny)
    require(is_normal.all(), "a divisor's reciprocal is too large or too small for a float")
    is_power_of_two = (abs(np.frexp(reciprocals)[0]) == 0.5).all()
    require(is_power_of_two or not site.is_stepped(), "41 × (1/41) is below 1, which would show")
    return site.builder.add("MUL", a, reciprocals, **site.parameters)


@rule("small integers as floats", "ADD", "DIV", "MUL", "SUB")
def integer_arithmetic_in_floats(site: Site) -> Results:
    """For arithmetic on indexes, such as ARGMAX's, whose size is bounded for all inputs."""
    require(site.y.type is I32, "it is not in int32")
    bounds = [site.largest.get(x, math.inf) for x in site.tensors]
    largest = max(*bounds, math.prod(bounds) if site.type == "MUL" else sum(bounds))
    require(largest <= FLOAT32_EXACT_INTEGERS, "its values may be too large for a float")
    builder, divides = site.builder, site.type == "DIV"
    require(not divides or values_of(site.tensors[1]).all(), "it divides by 0")
    floats = (convert(builder, "CAST", x, tensor(F32)) for x in site.tensors)
    y = site.again(*floats, like=tensor(F32))
    return convert(builder, "CAST", builder.add("FLOOR", y) if divides else y, site.y)


def erf_as_tanh(builder: Builder, x: Ref, gain: float = 1.0) -> Ref:
    """erf(gain × x), as GELU's tanh form has it. It is off by less than 0.0004."""
    linear = 2 / math.sqrt(math.pi) * gain
    cubic = builder.add("MUL", builder.add("MUL", x, x), [linear * 2 * GELU_CUBIC * gain**2])
    return builder.add("TANH", builder.add("MUL", x, builder.add("ADD", cubic, [linear])))


def gelu_as_tanh(builder: Builder, x: Ref) -> Ref:
    gate = builder.add("ADD", erf_as_tanh(builder, x, math.sqrt(0.5)), [1.0])
    return builder.add("MUL", builder.add("MUL", x, [0.5]), gate)


@rule("GELU in its tanh form", "ERF", "GELU", fidelity=Fidelity.APPROXIMATE, takes_new_forms=True)
def in_tanh_form(site: Site) -> Results:
    return (erf_as_tanh if site.type == "ERF" else gelu_as_tanh)(site.builder, site.x)


@rule("an 8-bit operation in floats", fidelity=Fidelity.APPROXIMATE)
def through_floats(site: Site) -> Results:
    require(
        len(site.outputs) == 1 and site.y.type in BYTES, "it does not have a single 8-bit result"
    )
    require(site.type not in ("CAST", "PAD_V2", "QUANTIZE"), "it works on stored values")
    builder = site.builder
    floats = [
        convert(builder, "DEQUANTIZE", x, tensor(F32)) if x.operand.type in BYTES else x
        for x in site.tensors
    ]
    real = site.again(*floats, like=as_temporary(tensor(F32)))
    return convert(builder, "QUANTIZE", real, site.y)
