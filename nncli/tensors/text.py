"""What every text format shares: decoding, and reading numbers as people write them."""

import math
import re
from collections.abc import Sequence

import numpy as np

from nncli import limits
from nncli.errors import BadData
from nncli.model import Array

Number = bool | int | float

_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_FLOAT = re.compile(r"[+-]?([0-9]+(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[+-]?(nan|inf|infinity)")
_TRUTHS = {"true": True, "false": False}


def require_text_size(data: bytes | memoryview) -> None:
    if len(data) > limits.TEXT_BYTES:
        raise BadData(f"it has {len(data):,} bytes; the limit for text is {limits.TEXT_BYTES:,}")


def decode(data: bytes | memoryview) -> str:
    require_text_size(data)
    try:
        return str(data, "utf-8-sig")
    except UnicodeDecodeError as error:
        raise BadData(f"byte {error.start} is not UTF-8 text", "save it as UTF-8") from error


def parse_number(text: str) -> Number | None:
    """The number, or None if the text is not one."""
    text = text.strip().lower().replace("−", "-")
    if _INTEGER.fullmatch(text):
        return int(text)
    if _FLOAT.fullmatch(text):
        number = float(text)
        if math.isinf(number):
            raise BadData(f"{text:.40} is too large for any type")
        return number
    return float(text) if _NOT_FINITE.fullmatch(text) else _TRUTHS.get(text)


def array_of(numbers: Sequence[Number]) -> Array:
    """Makes a float array if any number is a float, and otherwise an exact 64-bit integer array."""
    if not any(type(number) is float for number in numbers):
        low, high = min(numbers, default=0), max(numbers, default=0)
        for dtype in (np.int64, np.uint64):
            if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
                return np.array(numbers, dtype)
    try:
        return np.array(numbers, np.float64)
    except OverflowError as error:
        raise BadData("it holds a number that is too large for any type") from error
