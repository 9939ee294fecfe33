"""Einsum, as products of two factors at a time."""

import math
from collections.abc import Collection
from itertools import combinations
from typing import NamedTuple

from nncli.convert.importing import require
from nncli.convert.onnx.equations import Equation, Labels
from nncli.convert.onnx.graph_writer import GraphWriter
from nncli.convert.onnx.registry import lowers
from nncli.convert.onnx.source import FLOATS, Node, OnnxValue
from nncli.model.extents import is_fixed
from nncli.ops import extra
from nncli.rewrite.composing import layout
from nncli.rewrite.composing.symbols import Symbols
from nncli.rewrite.composing.terms import Term

USUAL_EXTENT = 64  # stands for an open one, to choose the order of the products


class Factor(NamedTuple):
    term: Term
    labels: Labels

    def extents(self, labels: Labels) -> list[int]:
        own = dict(zip(self.labels, self.term.dims, strict=True))
        return [own.get(label, 1) for label in labels]

    def grouped(self, *groups: Labels) -> Term:
        """With one axis for each group of labels."""
        order = [self.labels.index(c) for group in groups for c in group if c in self.labels]
        dims = (math.prod(self.extents(group)) for group in groups)
        return self.term.transpose(*order).reshape(*dims)

    def summed(self, kept: Collection[str]) -> "Factor":
        axes = [axis for axis, label in enumerate(self.labels) if label not in kept]
        return Factor(self.term.sum(*axes), [label for label in self.labels if label in kept])

    def meeting(self, other: "Factor", labels: Labels) -> "Factor":
        dims = [other.extents([c])[0] if c in labels else 1 for c in self.labels]
        return self._replace(term=self.term.expand(*dims))


@lowers("Einsum")
def einsum(g: GraphWriter, node: Node) -> None:
    (inputs, output), y = Equation.of(node), node.y
    factors = [_factor(g, value, labels) for value, labels in zip(node.given, inputs, strict=True)]

    def needed(*without: int) -> set[str]:
        return set(output).union(*(f.labels for i, f in enumerate(factors) if i not in without))

    def cost(pair: tuple[int, int]) -> int:
        extents = {
            c: n for i in pair for c, n in zip(factors[i].labels, factors[i].term.dims, strict=True)
        }
        kept = (extents[label] for label in extents.keys() & needed(*pair))
        return math.prod(n if is_fixed(n) else USUAL_EXTENT for n in kept)

    factors = [factor.summed(needed(i)) for i, factor in enumerate(factors)]
    while len(factors) > 1:
        i, j = min(combinations(range(len(factors)), 2), key=cost)
        factors[i] = _product(factors[i], factors[j], needed(i, j))
        del factors[j]
    (result,) = factors
    labels = list(result.labels)
    for axis, label in enumerate(output):
        if label not in labels:
            labels.insert(axis, label)
    g.emit_term(y, result.term.reshape(*result.extents(labels)), tuple(map(output.index, labels)))


def _factor(g: GraphWriter, value: OnnxValue, labels: Labels) -> Factor:
    """The value as it is stored, without axes of one element, and with each label once."""
    order = g.order(value)
    term = (g.real if value.element in FLOATS else g.term)(value, order)
    kept = [axis for axis in order if value.sizes[axis] != 1]
    term, labels = (
        term.reshape(*layout.arranged(value.sizes, tuple(kept))),
        [labels[i] for i in kept],
    )
    while twice := next((label for label in labels if labels.count(label) > 1), None):
        pair = [axis for axis, label in enumerate(labels) if label == twice][:2]
        others = [axis for axis in range(len(labels)) if axis not in pair]
        term = term.transpose(*others, *pair)
        *dims, rows, columns = term.dims
        require(rows == columns or not is_fixed(rows, columns), "a diagonal is not square")
        diagonal = Term.counting(g, rows) * (columns + 1)
        term = term.reshape(*dims, rows * columns).take(diagonal, len(dims))
        labels = [*(labels[axis] for axis in others), twice]
    return Factor(term, labels)


def _product(a: Factor, b: Factor, kept: Collection[str]) -> Factor:
    if a.term.array is not None:  # weights go second
        a, b = b, a
    batch = [c for c in a.labels if c in b.labels and c in kept]
    inner = [c for c in a.labels if c in b.labels and c not in kept]
    rows = [c for c in a.labels if c not in b.labels]
    columns = [c for c in b.labels if c not in a.labels]
    if not inner or a.term.dtype.kind != "f" or not (rows or columns):
        labels = [*a.labels, *columns]
        left, right = (factor.grouped(*([c] for c in labels)) for factor in (a, b))
        return Factor(left * right, labels).summed(kept)
    a, b = a.meeting(b, inner), b.meeting(a, inner)  # an open extent may be 1
    outer = (*a.extents(rows), *b.extents(columns))
    if not batch and b.term.array is not None:
        product = a.grouped(rows, inner).dense(b.grouped(columns, inner))
        return Factor(product.reshape(*outer), rows + columns)
    is_alike = a.extents(batch) == b.extents(batch)
    leading = [batch] if is_alike else [[label] for label in batch]
    flips_a = bool(rows) and a.labels[-1] in rows
    flips_b = b.labels[-1] in inner
    left = a.grouped(*leading, *((inner, rows) if flips_a else (rows, inner)))
    right = b.grouped(*leading, *((columns, inner) if flips_b else (inner, columns)))
    joined = Symbols().broadcast(left.dims[:-2], right.dims[:-2])
    dims = (*joined, math.prod(a.extents(rows)), math.prod(b.extents(columns)))
    type = "BATCH_MATMUL" if is_alike else extra.WIDENED["BATCH_MATMUL"]
    product = left.then(type, dims, right, transpose_a=flips_a, transpose_b=flips_b)
    product = product.reshape(*(a.extents(batch) if is_alike else joined), *outer)
    return Factor(product, batch + rows + columns)
