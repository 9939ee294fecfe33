"""Random choices that are recorded by label, so that they can be replayed and shrunk."""

import random
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

T = TypeVar("T")

PLAIN_EXTENT = 4
VECTOR_WIDTHS = (4, 8, 16, 32, 64)
LARGEST_EXTENT = 1000


class Unfit(Exception):
    """These random choices give no usable operation, so the caller should try others."""


class Draw(NamedTuple):
    value: int
    least: int  # the simplest value, which shrinking aims for


class Choices:
    """A source of labelled choices, which are random or replayed.

    In a replay, each choice is the recorded one, or the simplest if none was recorded. Replaying an
    empty record therefore gives the simplest use of an operation.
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
        """Picks one of the options. Put the simplest first."""
        return options[self.integer(label, 0, len(options) - 1)]

    def extent(self, label: str, most: int) -> int:
        """Picks a dimension: mostly small, often next to a SIMD vector width, and sometimes large.

        `most` bounds only a new choice, since a recorded one may have to match another step's
        result.
        """
        return self._draw(label, 1, None, lambda: self._new_extent(max(most, 1)), PLAIN_EXTENT)

    def record(self, label: str, value: int, least: int) -> None:
        """Records a value that was decided elsewhere, so that a replay chooses it too."""
        self.draws[label] = Draw(value, least)

    def favour(self, label: str, value: int, least: int, probability: float) -> None:
        """With this probability, decides a choice in advance. It can be shrunk like any other."""
        if not self.is_replay and self._random.random() < probability:
            self.record(label, value, least)

    def stream(self, label: str) -> np.random.Generator:
        """A generator for values that are not worth shrinking. It depends on no other choice."""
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
