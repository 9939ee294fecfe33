"""The text files of a library: its header, and an example program with its CMake file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from importlib.resources import files
from math import prod
from string import Template

from nncli.model import Operand
from nncli.ops import STANDARD

C_TYPES = {"float32": "float", "float16": "uint16_t /* the bits of a float16 */", "bool": "uint8_t"}


def from_template(file: str, name: str, **fields: object) -> str:
    text = files(__package__).joinpath("templates", file).read_text("utf-8")
    return Template(text).substitute(name=name, NAME=name.upper(), **fields)


def tensor_macros(prefix: str, operands: Mapping[str, Operand]) -> str:
    """For the inputs or the outputs, with a prefix such as MODEL_INPUT."""
    macros = {f"{prefix}_COUNT": str(len(operands))}
    for number, (name, operand) in enumerate(operands.items()):
        macros |= {f"{prefix}_{number}_{key}": value for key, value in _facts(name, operand)}
    sizes = "".join(f"{prefix}_{number}_BYTES, " for number in range(len(operands)))
    macros[f"{prefix}_BYTES"] = f"{{{sizes}0}}"
    return "\n".join(f"#define {macro} {value}" for macro, value in macros.items())


def _facts(name: str, operand: Operand) -> Iterator[tuple[str, str]]:
    dtype, dims = STANDARD.dtype(operand), operand.dims or ()
    yield "NAME", c_string(name)
    yield "TYPE", C_TYPES.get(dtype.name, f"{dtype.name}_t")
    yield "RANK", str(len(dims))
    yield "SHAPE", f"{{{', '.join(map(str, dims or [1]))}}}"
    yield "ELEMENTS", str(prod(dims))
    yield "BYTES", str(prod(dims) * dtype.itemsize)
    if operand.channels:
        yield "CHANNEL_AXIS", str(operand.channels.axis)
        yield "SCALES", f"{{{', '.join(f'{scale:.8e}f' for scale in operand.channels.scales)}}}"
    elif operand.quantized:
        yield "SCALE", f"{operand.scale:.8e}f"
        yield "ZERO_POINT", f"({operand.zero_point})"


def c_string(text: str) -> str:
    """A literal of its UTF-8 bytes. A question mark is escaped too, as it may start a trigraph."""

    def escaped(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"

    return '"' + "".join(map(escaped, text.encode(errors="backslashreplace"))) + '"'
