"""The equation of an Einsum."""

import re
from collections import Counter
from typing import NamedTuple

from nncli.convert.onnx.source import Malformed, Node
from nncli.model.extents import is_fixed

Labels = list[str]  # one for each axis; those of an ellipsis are numbers that count from its end
ELLIPSIS = "..."


class Equation(NamedTuple):
    inputs: list[Labels]
    output: Labels

    @classmethod
    def of(cls, node: Node) -> "Equation":
        text = node.get("equation", "").replace(" ", "")
        fault = Malformed(f'the equation "{text:.60}" does not fit its inputs')
        left, arrow, right = text.partition("->")
        parts = left.split(",")

        def labels(part: str, hidden: int) -> Labels:
            if hidden < 0 or not re.fullmatch(r"[a-zA-Z]*(\.\.\.)?[a-zA-Z]*", part):
                raise fault
            before, dots, after = part.partition(ELLIPSIS)
            return [*before, *map(str, range(hidden if dots else 0, 0, -1)), *after]

        if len(parts) != len(node.given):
            raise fault
        ranks = [value.rank for value in node.given]
        hidden = [n - len(p.replace(ELLIPSIS, "")) for p, n in zip(parts, ranks, strict=True)]
        inputs = list(map(labels, parts, hidden))
        counts = Counter(label for each in inputs for label in each)
        if not arrow:
            right = ELLIPSIS + "".join(sorted(c for c in counts if c.isalpha() and counts[c] == 1))
        output = labels(right, max(hidden))
        if list(map(len, inputs)) != ranks or len(counts.keys() & output) != len(output):
            raise fault
        return cls(inputs, output)

    def extents(self, node: Node) -> dict[str, list[int]]:
        """Those that each label has in the inputs, which broadcast."""
        found: dict[str, list[int]] = {}
        for labels, value in zip(self.inputs, node.given, strict=True):
            for label, extent in zip(labels, value.sizes, strict=True):
                found.setdefault(label, []).append(extent)
        for label, extents in found.items():
            if len(set(filter(is_fixed, extents)) - {1}) > 1:
                raise Malformed(f"its inputs differ in the extent of {label}")
        return found
