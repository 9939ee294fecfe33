"""Random choices that are recorded by label, so that they can be lowered and replayed."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

PLAIN_EXTENT = 4
VECTOR_WIDTHS = (4, 8, 16, 32, 64)
LARGEST_EXTENT = 1000


class Unfit(Exception):
    """These choices make no usable operation. Whoever made them tries others."""


class Draw(NamedTuple):
    value: int
    least: int  # the simplest value, which shrinking aims for


class Choices:
    """With `replayed`, a choice is the recorded one, or the simplest if there is no record.

    So replaying no choices at all gives the plainest use of an operation.
    """

    def __init__(self, seed: int, replayed: Mapping[str, Draw] | None) -> None:
        self.draws: dict[str, Draw] = {}
        self._seed = seed
        self._replayed = replayed
        self._random = random.Random(seed)

    @property
    def is_replay(self) -> bool:
        return self._replayed is not None

    def integer(self, label: str, least: int, most: int, plain: int | None = None) -> int:
        if least > most:
            raise Unfit(f"there is no value for {label}")
        return self._draw(label, least, most, lambda: self._random.randint(least, most), plain)

    def chance(self, label: str, probability: float) -> bool:
        return bool(self._draw(label, 0, 1, lambda: int(self._random.random() < probability)))

    def pick(self, label: str, options: Sequence[T]) -> T:
        """One of the options, of which the first is the simplest."""
        return options[self.integer(label, 0, len(options) - 1)]

    def extent(self, label: str, most: int) -> int:
        """Mostly small, often just beside a vector width, and now and then large.

        `most` bounds only a new choice: a recorded one may be that of another step's result.
        """
        return self._draw(label, 1, None, lambda: self._new_extent(max(most, 1)), PLAIN_EXTENT)

    def record(self, label: str, value: int, least: int) -> None:
        """Notes a value that was settled elsewhere, for a replay that must choose it."""
        self.draws[label] = Draw(value, least)

    def favour(self, label: str, value: int, least: int, probability: float) -> None:
        """Settles a new choice in advance, this often. It can be lowered like any other."""
        if not self.is_replay and self._random.random() < probability:
            self.record(label, value, least)

    def stream(self, label: str) -> np.random.Generator:
        """For values that are not worth shrinking. It depends on no other choice."""
        return np.random.default_rng([self._seed, *label.encode()])

    def _draw(
        self,
        label: str,
        least: int,
        most: int | None,
        draw: Callable[[], int],
        plain: int | None = None,
    ) -> int:
        if label in self.draws:
            value = self.draws[label].value
        elif self._replayed is None:
            value = draw()
        elif label in self._replayed:
            value = self._replayed[label].value
        else:
            value = least if plain is None or self._replayed else plain
        value = max(least, value if most is None else min(value, most))
        self.record(label, value, least)
        return value

    def _new_extent(self, most: int) -> int:
        kind = self._random.random()
        if kind < 0.1:
            extent = 1
        elif kind < 0.6:
            extent = self._random.randint(2, 10)
        elif kind < 0.85:
            extent = self._random.choice(VECTOR_WIDTHS) + self._random.randint(-1, 1)
        else:
            extent = round(10 * (LARGEST_EXTENT / 10) ** self._random.random())
        return extent if extent <= most else self._random.randint(1, min(most, 10))
