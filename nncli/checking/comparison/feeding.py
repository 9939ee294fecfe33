"""Giving two models the same image, where each takes it in its own way."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nncli.checking.comparison.models import (
    LEAST_INPUT_SQNR,
    are_stored_alike,
    inputs_for,
    paired,
    real_pair,
)
from nncli.checking.difference import RunningDifference
from nncli.errors import BadData
from nncli.model import Array, Model, Operand
from nncli.rewrite.edges import CHANNEL_COUNTS
from nncli.rewrite.forms import BYTES, real_range
from nncli.tensors import ImageLayout, ReadOptions, real_values
from nncli.tensors.preprocessing import WHITE, Preprocessing

# A quantized input does not fit a normalization if it holds less than this share of the pixels'
# range, or if one of its steps is more than so many pixel levels.
LEAST_SHARE, COARSEST_STEP = 0.6, 16


class _Input(NamedTuple):
    name: str
    operand: Operand
    stated: Preprocessing  # by the flags, or by the model
    record: Preprocessing | None

    @property
    def holds_pixels(self) -> bool:
        return self.operand.type in BYTES and real_range(self.operand) == (0, WHITE)

    def takes(self, other: "_Input") -> Preprocessing:
        """What is stated for this input, or else what is known from the other model's."""
        if self.record and self.record.is_inside:
            return Preprocessing(is_inside=True)
        known = other.record if other.record and other.record.is_inside else other.stated
        wanted = self.stated if self.stated.normalizes else known._replace(is_inside=False)
        if not self.record:  # only a record says that an input takes RGB
            wanted = wanted._replace(bgr=known.bgr or self.stated.bgr)
        if self.holds_pixels and not self.record and wanted.normalizes and not self.fits(wanted):
            return Preprocessing(bgr=self.stated.bgr, is_inside=True)
        return wanted

    def fits(self, wanted: Preprocessing) -> bool:
        if self.operand.type not in BYTES:
            return True
        low, high = real_range(self.operand)
        mean, std = (np.array(numbers) for numbers in wanted.spelled_out(self.operand)[:2])
        ends = np.clip([low * std.max() + mean.mean(), high * std.max() + mean.mean()], 0, WHITE)
        is_fine = self.operand.scale * abs(std).min() <= COARSEST_STEP
        return bool(is_fine and np.ptp(ends) >= LEAST_SHARE * WHITE)


class Feeding:
    """How the files are read for each model, and how one model's inputs become the other's.

    Where both take the same real values for a pixel, those are passed on. Otherwise the values go
    back to pixels, and from there to what the other model takes.
    """

    def __init__(self, models: Sequence[Model], readings: Sequence[ReadOptions]) -> None:
        self._takes: list[dict[str, Preprocessing]] = [{}, {}]
        self._recoded: list[dict[str, tuple[Preprocessing, Preprocessing]]] = [{}, {}]
        self.doubts: dict[str, BadData] = {}  # by the second model's names
        inputs = [
            {
                name: _Input(name, o, reading.preprocessing(name, o), reading.recorded.get(name))
                for name, o in model.inputs.items()
            }
            for model, reading in zip(models, readings, strict=True)
        ]
        for name, twin in paired(list(inputs[0]), list(inputs[1])).items():
            if _channel_axis(inputs[0][twin].operand.shape or (), ImageLayout.AUTO) is not None:
                self._pair(inputs[0][twin], inputs[1][name])
        self.readings = list(map(_reading, readings, inputs, self._takes))

    def _pair(self, first: _Input, second: _Input) -> None:
        takes = first.takes(second), second.takes(first)
        self._takes[0][first.name], self._takes[1][second.name] = takes
        spelled = takes[0].spelled_out(first.operand), takes[1].spelled_out(second.operand)
        is_known = all(each.normalizes or each.is_inside for each in takes)
        if is_known and spelled[0][:3] != spelled[1][:3]:
            self._recoded[0][first.name] = spelled[1], spelled[0]
            self._recoded[1][second.name] = spelled
        is_alike = are_stored_alike(first.operand, second.operand)
        for each, wanted in zip((first, second), spelled, strict=True):
            is_right = each.fits(wanted) if is_known else each.fits(spelled[0])
            if not is_known and first.holds_pixels != second.holds_pixels:
                is_right = not each.holds_pixels
            if not (is_right or is_alike or each.record):
                self.doubts[second.name] = _doubt(each, "MODEL" if each is first else "OTHER")

    @property
    def recoded(self) -> set[str]:
        """The second model's inputs whose real values are meant to differ from the first's."""
        return set(self._recoded[1])

    def takes_pixels(self, side: int) -> bool:
        return any(each.is_inside for each in self._takes[side].values())

    def inputs_for(
        self, side: int, models: Sequence[Model], arrays: Sequence[Array | None]
    ) -> list[Array | None]:
        """The inputs of `models[side]`, from those of the other. Shapes must be inferred."""
        layout = self.readings[1 - side].layout

        def real(name: str, array: Array, operand: Operand) -> Array | None:
            if name not in self._recoded[side]:
                return None
            return _recoded(real_values(array, operand), *self._recoded[side][name], layout)

        return inputs_for(models[side], models[1 - side], arrays, real)

    def losses(
        self, models: Sequence[Model], runs: Sequence[Sequence[Array | None]]
    ) -> Iterator[str]:
        """The second model's inputs that could not hold the first's values.

        It raises if one may not be meant to.
        """
        first, second = (
            dict(zip(m.inputs, x, strict=True)) for m, x in zip(models, runs, strict=True)
        )
        for name, twin in paired(list(first), list(second)).items():
            given, held = first[twin], second[name]
            if name in self.recoded or given is None or held is None:
                continue
            difference = RunningDifference(name)
            if pair := real_pair(given, models[0].inputs[twin], held, models[1].inputs[name]):
                difference.add(*pair)
            if difference.sqnr < LEAST_INPUT_SQNR:
                if name in self.doubts:
                    raise self.doubts[name]
                yield name


def _reading(
    reading: ReadOptions, inputs: dict[str, _Input], takes: dict[str, Preprocessing]
) -> ReadOptions:
    """Where the flags are not all that decides, each input gets what was found for it."""
    stated = {name: each.stated for name, each in inputs.items()}
    if stated | takes == stated:
        return reading
    plain = {name: each._replace(is_inside=False) for name, each in (stated | takes).items()}
    layout = ImageLayout.AUTO if any(each.is_inside for each in takes.values()) else reading.layout
    return replace(reading, mean=(), std=(), bgr=False, layout=layout, recorded=plain)


def _doubt(doubted: _Input, model: str) -> BadData:
    low, high = real_range(doubted.operand)
    how = "add" if model == "OTHER" else "make it OTHER, and add"
    return BadData(
        f'{model}\'s input "{doubted.name}" runs from {low:.4g} to {high:.4g}, unlike the other '
        "model's images, so it is not clear which values each model takes",
        "give the --mean and --std that both take; or, if it normalizes its pixels itself, "
        f"{how} --raw-other",
    )


def _channel_axis(shape: Sequence[int | None], layout: ImageLayout) -> int | None:
    axes = {ImageLayout.NHWC: (-1,), ImageLayout.NCHW: (-3,)}.get(layout, (-1, -3))
    fitting = (axis for axis in axes if len(shape) in (3, 4) and shape[axis] in CHANNEL_COUNTS)
    return next(fitting, None)


def _recoded(
    real: Array, source: Preprocessing, target: Preprocessing, layout: ImageLayout
) -> Array:
    axis = _channel_axis(real.shape, layout) or -1
    last = np.moveaxis(real.astype(np.float64), axis, -1)
    if not {len(n) for each in (source, target) for n in each[:2]} <= {1, last.shape[-1]}:
        raise BadData(
            f"a mean or std must be one number, or one for each of {last.shape[-1]} channels"
        )
    pixels = source.ordered(last * source.std + source.mean)
    values = (target.ordered(pixels) - target.mean) / target.std
    return np.ascontiguousarray(np.moveaxis(values, -1, axis), np.float32)
