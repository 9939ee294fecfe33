"""Tensors in JSON: nested arrays of numbers, alone or in an object by name."""

import json
import math
from functools import partial
from typing import Any

import numpy as np

from nncli.errors import BadData
from nncli.json_parsing import flatten, item_place, parse_json
from nncli.model import Array
from nncli.tensors.destination import Bundle, Destination, TensorSource
from nncli.tensors.options import ReadOptions
from nncli.tensors.text import Number, array_of, parse_number, require_text_size
from nncli.tensors.values import fitted


def open_json(data: bytes | memoryview) -> TensorSource | Bundle:
    require_text_size(data)
    content = parse_json(data)
    if isinstance(content, dict):
        return {
            name: None if value is None else partial(_read, value)
            for name, value in content.items()
        }
    return partial(_read, content)


def _read(content: Any, destination: Destination, options: ReadOptions) -> Array:
    dims, items = flatten(content)
    given = array_of([_number(item, position, dims) for position, item in enumerate(items)])
    # JSON cannot write the extents that follow a 0.
    return fitted(given.reshape(dims if items else destination.spread(0)), destination, options)


def _number(item: Any, position: int, dims: list[int]) -> Number:
    number = parse_number(item) if isinstance(item, str) else item
    if not isinstance(number, Number):
        kinds: dict[type, str] = {list: "an array", dict: "an object"}
        found = kinds.get(type(item)) or json.dumps(item)
        raise BadData(f"{item_place(position, dims)} is {found:.40}, but must be a number")
    return number


def json_values(array: Array) -> Any:
    """Nested lists for strict JSON: the shortest digits that read back the same, and strings
    for NaN and the infinities.
    """
    if array.dtype.kind != "f":
        return array.tolist()
    numbers = np.array([_json_float(number) for number in array.flat], object)
    return numbers.reshape(array.shape).tolist()


def _json_float(number: np.floating[Any]) -> float | str:
    return float(str(number)) if math.isfinite(number) else json.dumps(float(number))
