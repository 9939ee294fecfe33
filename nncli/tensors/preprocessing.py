"""Which real values an image input takes for a pixel, and the model's own record of that."""

import json
from collections.abc import Mapping
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nncli.errors import BadData
from nncli.json_parsing import parse_json
from nncli.model import Array, Model, Operand, OperandType

WHITE = 255
_ENTRY = "nncli.preprocessing"


class Preprocessing(NamedTuple):
    """With `mean` or `std`, a real value is (pixel − mean) / std, in the model's channel order."""

    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    bgr: bool = False
    is_inside: bool = False  # the model does this itself, so it takes plain pixels

    @property
    def normalizes(self) -> bool:
        return bool(self.mean or self.std)

    def spelled_out(self, operand: Operand) -> "Preprocessing":
        """The same, with the mean and std that an input of this type has by default."""
        if self.normalizes:
            return self._replace(mean=self.mean or (0,), std=self.std or (1,))
        dtype = operand.type.dtype if isinstance(operand.type, OperandType) else np.dtype(np.int64)
        if dtype.kind == "f":
            return self._replace(mean=(0,), std=(WHITE,))
        if dtype.kind == "b" or dtype.itemsize > 2:
            return self._replace(mean=(0,), std=(1,))
        stored = np.iinfo(dtype)
        step = (stored.max - stored.min) // WHITE
        mean = (operand.zero_point - stored.min) / step
        return self._replace(mean=(mean,), std=(1 / (step * (operand.scale or 1)),))

    def is_whole_range_of(self, operand: Operand) -> bool:
        """Whether a quantized input's own range is this normalization, but for rounding."""
        if not operand.quantized:
            return False
        usual, asked = (each.spelled_out(operand) for each in (Preprocessing(), self))
        ends = np.array([0, WHITE])
        real = (ends - usual.mean[0]) / usual.std[0]
        pairs = product(asked.mean, asked.std)
        return all(abs(real * std + mean - ends).max() < 1.5 for mean, std in pairs)

    def ordered(self, pixels: Array) -> Array:
        """Turns RGB channels, on the last axis, into the model's order, or back."""
        channels = pixels.shape[-1]
        return pixels[..., [2, 1, 0, 3][:channels]] if self.bgr and channels >= 3 else pixels


def recorded(model: Model) -> dict[str, Preprocessing]:
    """What `adapt --image-input` and `quantize` have recorded, by the input's name."""
    if (content := model.metadata_entry(_ENTRY)) is None:
        return {}
    try:
        found = {name: _parsed(**fields) for name, fields in parse_json(content).items()}
    except (AttributeError, BadData, OverflowError, TypeError, ValueError) as error:
        raise BadData(f"the model's metadata entry {_ENTRY} is damaged") from error
    aliases = model.main.input_aliases
    return {aliases[name]: each for name, each in found.items() if name in aliases}


def _parsed(mean: Any, std: Any, bgr: Any, is_inside: Any) -> Preprocessing:
    means, stds = (tuple(map(float, numbers)) for numbers in (mean, std))
    return Preprocessing(means, stds, bool(bgr), bool(is_inside))


def with_record(model: Model, inputs: Mapping[str, Preprocessing]) -> Model:
    """The model with this added to its record."""
    if not inputs:
        return model
    record = {name: each._asdict() for name, each in {**recorded(model), **inputs}.items()}
    return model.with_metadata_entry(_ENTRY, json.dumps(record).encode())
