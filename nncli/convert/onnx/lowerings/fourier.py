"""Fourier transforms, as matrix products. The last axis holds a real and an imaginary part."""

import math

from nncli.convert.importing import require
from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.registry import lowers
from nncli.convert.onnx.sizes import dft_lengths, stft_frames
from nncli.convert.onnx.source import Malformed, Node
from nncli.model.extents import is_fixed, maximum, minimum
from nncli.ops import extra
from nncli.rewrite.composing.terms import Term, concatenated
from nncli.rewrite.composing.writer import Writer

LONGEST_UNSPLIT = 512  # up to here, one product is about as fast as two and their transposes
LONGEST_PRIME = 2048


@lowers("DFT")
def dft(g: GraphWriter, node: Node) -> None:
    axis, length, kept = dft_lengths(node)
    order = (*(i for i in range(node.x.rank - 1) if i != axis), axis, node.x.rank - 1)
    x, is_inverse = g.real(node.x, order), bool(node.get("inverse"))
    *others, given, parts = x.dims
    _require_parts(parts)
    gives_real = is_inverse and bool(node.get("onesided"))
    given = minimum(given, length // 2 + 1 if gives_real else length)
    x = x.reshape(math.prod(others), *x.dims[-2:]).cut(1, 0, given)
    if gives_real:  # each bin stands for its mirror image too, unless that is itself
        mirrored = (Term.counting(g, given) * 2).apply(extra.FLOOR_MOD, length)
        x = x * (mirrored.apply("MINIMUM", 1) + 1).floats().along(0, 2)
    y = _transform(x, length, kept, 1 if gives_real else 2, 1 if is_inverse else -1)
    g.emit_term(node.y, (y / length if is_inverse else y).reshape(*others, *y.dims[1:]), order)


@lowers("STFT")
def stft(g: GraphWriter, node: Node) -> None:
    count, length, step, kept = stft_frames(node)
    x = g.real(node.x)
    batch, _, parts = (*x.dims, 1)[:3]
    _require_parts(parts)
    # Frames are gathered in the longest runs of samples that they all consist of.
    run = math.gcd(length, step) if is_fixed(length) else 1
    runs = (count - 1) * (step // run) + length // run
    x = x.cut(1, 0, runs * run).reshape(batch, runs, run * parts)
    starts = (Term.counting(g, count) * (step // run)).along(0, 2)
    frames = x.take(starts + Term.counting(g, length // run), 1)
    frames = frames.reshape(batch * count, length * parts)
    if window := node.optional(2):
        frames = frames * g.real(window).along(0, 2).expand(1, parts).reshape(length * parts)
    y = _transform(frames.reshape(batch * count, length, parts), length, kept, 2, -1)
    g.emit_term(node.y, y.reshape(batch, count, kept, 2))


def _require_parts(parts: int) -> None:
    require(is_fixed(parts), "whether it is complex is not known until run time")
    if parts not in (1, 2):
        raise Malformed(f"its numbers have {parts} parts")


def _turns(g: Writer, rows: int, columns: int, length: int, sign: int) -> tuple[Term, Term]:
    """The cosine and sine of ± 2π × row × column / length, as [rows, columns, 1]."""
    steps = Term.counting(g, rows).along(0, 3) * Term.counting(g, columns).along(0, 2)
    angles = (
        steps.apply(extra.FLOOR_MOD, length).floats(precise=True) / length * (2 * math.pi * sign)
    )
    return angles.apply(extra.COS), angles.apply("SIN")


def _transform(x: Term, length: int, kept: int, parts: int, sign: int) -> Term:
    """The first `kept` bins of each row, which zeros fill to `length`, as [rows, kept, parts]."""
    rows, given, own = x.dims
    if is_fixed(length) and length > LONGEST_UNSPLIT:
        factor = next(n for n in range(math.isqrt(length), 0, -1) if length % n == 0)
        if factor > 1:
            filled = x.pad({1: (0, maximum(length - given, 0))})
            return _in_two(filled, length // factor, factor, kept, parts, sign)
        require(length <= LONGEST_PRIME, f"its length has the large prime factor {length:,}")
    cos, sin = _turns(x.g, kept, given, length, sign)
    lines = [concatenated(pair[:own], 2) for pair in ([cos, -sin], [sin, cos])[:parts]]
    matrix = concatenated(lines, 1).reshape(kept * parts, given * own)
    return x.reshape(rows, given * own).dense(matrix).reshape(rows, kept, parts)


def _in_two(x: Term, p: int, q: int, kept: int, parts: int, sign: int) -> Term:
    """One step of Cooley and Tukey's: q transforms of length p, and then p of length q."""
    rows, _, own = x.dims
    x = x.reshape(rows, p, q, own).transpose(0, 2, 1, 3).reshape(rows * q, p, own)
    x = _transform(x, p, p, 2, sign).reshape(rows, q, p, 2)
    cos, sin = _turns(x.g, q, p, p * q, sign)
    real, imaginary = x.cut(3, 0, 1), x.cut(3, 1, 1)
    x = concatenated([real * cos - imaginary * sin, real * sin + imaginary * cos], 3)
    each = -(-kept // p)
    x = _transform(x.transpose(0, 2, 1, 3).reshape(rows * p, q, 2), q, each, parts, sign)
    x = x.reshape(rows, p, each, parts).transpose(0, 2, 1, 3)
    return x.reshape(rows, each * p, parts).cut(1, 0, kept)
