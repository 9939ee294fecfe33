"""The classes that score highest in a classifier's output."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nncli.model import Array, Operand
from nncli.tensors.values import real_values


class ScoredClass(NamedTuple):
    position: int
    label: str  # "" where there is none
    score: float  # the real value


def class_count(output: Array) -> int:
    """The number of classes: the size of the last axis that is longer than 1."""
    return next((extent for extent in reversed(output.shape) if extent > 1), 1)


def top_classes(
    output: Array, operand: Operand, labels: Sequence[str] = (), count: int = 5
) -> list[list[ScoredClass]]:
    """The best classes of each item in the batch. Ties go to the lower index, and NaN last."""
    scores = real_values(output, operand).astype(np.float64).reshape(-1, class_count(output))
    best = np.argsort(-scores, kind="stable")[:, :count].tolist()
    return [
        [ScoredClass(n, labels[n] if labels else "", float(row[n])) for n in positions]
        for row, positions in zip(scores, best, strict=True)
    ]
