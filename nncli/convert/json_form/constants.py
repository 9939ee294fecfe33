"""Constants in the JSON form of a model, bit for bit."""

import json
import re
from contextlib import suppress
from typing import Any

import numpy as np

from nncli.errors import BadData
from nncli.json_parsing import flatten, item_place
from nncli.model import Array

_NOT_FINITE = {"NaN": np.nan, "Infinity": np.inf, "-Infinity": -np.inf}


def spell(array: Array) -> Any:
    """Nested lists of the shortest numbers that read back as exactly these."""
    if array.dtype.kind != "f":
        return array.tolist()
    return np.array(list(map(_spell_float, array.flat)), object).reshape(array.shape).tolist()


def _spell_float(number: np.floating[Any]) -> float | str:
    short = float(str(number))
    if number.dtype.type(short).tobytes() != number.tobytes():
        if np.isnan(number):
            return f"0x{number.tobytes()[::-1].hex()}"
        return float(number)  # rounding the short form twice went astray
    return short if np.isfinite(short) else json.dumps(short)


def parse(content: Any, dtype: np.dtype[Any]) -> Array:
    dims, items = flatten(content)
    array = np.empty(len(items), dtype)
    with np.errstate(over="raise"):
        for position, item in enumerate(items):
            number = None
            with suppress(OverflowError, FloatingPointError):
                number = _parse_number(item, dtype)
            if number is None:
                found = "an array or a map" if isinstance(item, list | dict) else json.dumps(item)
                place = item_place(position, dims)
                raise BadData(f"{place} is {found:.40}, which {dtype} cannot hold")
            array[position] = number
    return array.reshape(dims)


def _parse_number(item: Any, dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "b":
        return item if isinstance(item, int) and item in (0, 1) else None
    if dtype.kind != "f":
        is_whole = type(item) is int or (type(item) is float and item.is_integer())
        return dtype.type(int(item)) if is_whole else None
    if not isinstance(item, str):
        return dtype.type(item) if type(item) in (int, float) else None
    if re.fullmatch(f"0x[0-9a-fA-F]{{{2 * dtype.itemsize}}}", item):
        return np.frombuffer(bytes.fromhex(item[2:])[::-1], dtype)[0]
    return _NOT_FINITE.get(item)
