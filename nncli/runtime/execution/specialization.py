"""Choosing which of a model's open extents to fix, for the shapes that it meets."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from time import perf_counter
from typing import NamedTuple, TypeVar

from nncli import limits
from nncli.errors import NnapiError
from nncli.model import Array, Dims, Shape, common
from nncli.ops import Clock
from nncli.ops.families.control_flow import Runner

T = TypeVar("T")
Shapes = tuple[Dims | None, ...]  # None for an omitted input
Pattern = tuple[Shape, ...]  # with None for each extent that stays open

SHAPES_REMEMBERED = 1024


class Variant(NamedTuple):
    """The model, prepared for the shapes of one pattern."""

    run: Runner
    uncompiled: int  # how many of its operations are on devices that do not specialize


class Specializer:
    """An extent is fixed until a run changes it. After that, only an extent of 1 is.

    So one shape gets code of its own, and ever-new shapes share a few variants: a decoder has one
    for its prompts and one for single tokens. If a variant has to leave more operations uncompiled
    than fixed shapes would, a shape gets its own code once its runs have taken as long as the
    last compilation.
    """

    def __init__(self, general: Pattern, compile_for: Callable[[Pattern], Variant]) -> None:
        self._general = cache(partial(compile_for, general))
        self._compile_for = compile_for
        self._lock = threading.Lock()
        self._steady: Pattern | None = None  # the extents that no run has changed
        self._variants: dict[Pattern, Variant] = {}
        self._exact: dict[Shapes, Variant] = {}
        self._chosen: dict[Shapes, Runner] = {}
        self._seconds_spent: dict[Shapes, float] = {}
        self._fewest_uncompiled = 0
        self._compile_seconds = 0.0

    def runner_for(self, inputs: Sequence[Array | None]) -> Runner:
        shapes = tuple([None if array is None else array.shape for array in inputs])
        if runner := self._chosen.get(shapes):
            return runner
        with self._lock:
            try:
                variant = self._exact.get(shapes) or self._shared(shapes)
                is_lacking = variant is None or variant.uncompiled > self._fewest_uncompiled
                if is_lacking and shapes not in self._exact:
                    if self._seconds_spent.get(shapes, 0.0) < self._compile_seconds:
                        return self._timed((variant or self._general()).run, shapes)
                    variant = self._compile(shapes)
                    self._seconds_spent.pop(shapes, None)
                    self._chosen.clear()
                    _remember(self._exact, shapes, variant, limits.SPECIALIZED_SHAPES)
            except NnapiError:  # running the general variant says what is wrong with them
                with suppress(NnapiError):  # a model of one size has no such variant
                    return self._general().run
                variant = self._compile(shapes)
            assert variant is not None
            _remember(self._chosen, shapes, variant.run, SHAPES_REMEMBERED)
            return variant.run

    def _shared(self, shapes: Shapes) -> Variant | None:
        """None if there are too many patterns."""
        earlier = shapes if self._steady is None else self._steady
        # An empty input, such as a decoder's first cache, is about to grow.
        is_growing = any(0 in shape for shape in shapes if shape)
        steady = tuple(
            None if is_growing else common(*pair) for pair in zip(earlier, shapes, strict=True)
        )
        pattern = tuple(map(_with_ones, steady, shapes))
        variants = self._variants if steady == self._steady else {}
        if pattern not in variants and len(variants) < limits.SPECIALIZED_SHAPES:
            variants[pattern] = self._variants.get(pattern) or self._compile(pattern)
            if self._steady is None:
                self._fewest_uncompiled = variants[pattern].uncompiled
        if variants is not self._variants:  # each variant holds a copy of the weights
            self._chosen.clear()
        self._steady, self._variants = steady, variants
        return variants.get(pattern)

    def _compile(self, pattern: Pattern) -> Variant:
        start = perf_counter()
        variant = self._compile_for(pattern)
        self._compile_seconds = perf_counter() - start
        return variant

    def _timed(self, runner: Runner, shapes: Shapes) -> Runner:
        def run(inputs: Sequence[Array | None], clock: Clock) -> Sequence[Array]:
            start = perf_counter()
            outputs = runner(inputs, clock)
            with self._lock:
                spent = self._seconds_spent.pop(shapes, 0.0) + perf_counter() - start
                _remember(self._seconds_spent, shapes, spent, SHAPES_REMEMBERED)
            return outputs

        return run


def _with_ones(steady: Shape, shape: Dims | None) -> Shape:
    if shape is None:
        return None
    pairs = zip(steady or [None] * len(shape), shape, strict=True)
    return tuple(1 if extent == 1 else fixed for fixed, extent in pairs)


def _remember(recent: dict[Shapes, T], shapes: Shapes, value: T, most: int) -> None:
    recent[shapes] = value
    if len(recent) > most:
        del recent[next(iter(recent))]
