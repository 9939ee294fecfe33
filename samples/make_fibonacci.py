"""Builds the three Fibonacci models, and writes them beside this script."""

from pathlib import Path

import nncli
from nncli import Builder, Model, OperandType, tensor
from nncli.devices.fibonacci import FIBONACCI, INT64, QUANT64_PARAMS, TENSOR_QUANT64_ASYMM
from nncli.graph import Ref

FLOATS, INTEGERS = OperandType.TENSOR_FLOAT32, OperandType.TENSOR_INT32


def loop_state(b: Builder) -> tuple[Ref, Ref, Ref]:
    return b.input("pair", FLOATS, [1, 2]), b.input("i", INTEGERS, [1]), b.input("n", INTEGERS, [1])


def with_while() -> Model:
    """Computes [F(n), F(n + 1)] by multiplying a pair by a matrix n − 1 times."""
    b = Builder("condition")
    _, i, n = loop_state(b)
    condition = b.graph(b.add("LESS", i, n, name="unfinished"))

    b = Builder("body")
    pair, i, _ = loop_state(b)
    step = b.constant([[0.0, 1.0], [1.0, 1.0]], name="step")
    next_pair = b.add("FULLY_CONNECTED", pair, step, [0.0, 0.0], name="next_pair")
    body = b.graph(next_pair, b.add("ADD", i, [1], name="next_i"))

    b = Builder("fibonacci")
    n = b.input("n", INTEGERS, [1])
    start = b.constant([[1.0, 1.0]], name="first_pair"), b.constant([1], name="first_i")
    result = tensor(FLOATS, [1, 2], name="fib")
    return b.model(b.add("WHILE", condition, body, *start, n, name="loop", output=result))


def with_extension() -> Model:
    """Computes the first n numbers with one extension operation, on standard operand types."""
    b = Builder("fibonacci")
    n = b.input("n", FLOATS, [1])
    result = tensor(FLOATS, [None], name="fib")
    return b.model(*b.operation(FIBONACCI, [n], [result], label="FIBONACCI"))


def with_extension_types() -> Model:
    """Like `with_extension`, but on the extension's 64-bit types, with scale 1 and zero point 0."""
    b = Builder("fibonacci")
    n = b.input("n", INT64, [])
    params = QUANT64_PARAMS.pack(1.0, 0)
    result = tensor(TENSOR_QUANT64_ASYMM, [None], name="fib", extension_params=params)
    return b.model(*b.operation(FIBONACCI, [n], [result], label="FIBONACCI"))


MODELS = {
    "fibonacci_while.nnm": with_while,
    "fibonacci_extension.nnm": with_extension,
    "fibonacci_extension_quant64.nnm": with_extension_types,
}

if __name__ == "__main__":
    for name, build in MODELS.items():
        nncli.save(build(), Path(__file__).with_name(name))
