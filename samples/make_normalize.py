"""Writes normalize.nnm beside this script: a relaxed model that can overflow in float16."""

from pathlib import Path

import nncli
from nncli import OperandType


def normalize() -> nncli.Model:
    """Divides four numbers by their root mean square."""
    b = nncli.Builder()
    x = b.input("x", OperandType.TENSOR_FLOAT32, [1, 4])
    squares = b.add("MUL", x, x, name="squares")
    mean = b.add("MEAN", squares, axes=[1], keep_dims=1, name="mean")
    factor = b.add("RSQRT", mean, name="factor")
    return b.model(b.add("MUL", x, factor, name="y"), relaxed=True)


if __name__ == "__main__":
    nncli.save(normalize(), Path(__file__).with_name("normalize.nnm"))
