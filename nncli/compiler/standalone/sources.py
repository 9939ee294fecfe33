"""The text files of a library: its header, and an example program with its CMake file."""

from __future__ import annotations

import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from importlib.resources import files
from math import prod
from string import Template

from nncli.compiler.ir.layers import Program
from nncli.compiler.ir.views import View
from nncli.model import Operand
from nncli.model.extents import bounds, highest, is_fixed, symbols_of
from nncli.ops import STANDARD

MOST_FORMULAS = 200
C_TYPES = {"float32": "float", "float16": "uint16_t /* the bits of a float16 */", "bool": "uint8_t"}


def from_template(file: str, name: str, **fields: object) -> str:
    return _with_checksum(_filled(file, name, **fields), file)


def _filled(file: str, name: str, **fields: object) -> str:
    return _template(file).substitute(name=name, NAME=name.upper(), **fields)


def _with_checksum(text: str, file: str) -> str:
    note = f"nncli replaces this file only while it is unchanged: {zlib.crc32(text.encode()):08x}"
    return f"{text}\n# {note}\n" if file.endswith(".txt") else f"{text}\n/* {note} */\n"


def is_untouched_text(text: str, file: str, name: str) -> bool:
    """Whether it is as `from_template` made it, for whatever model, target and version."""
    body = text.removesuffix("\n").rpartition("\n")[0]
    return text == _with_checksum(body, file) or _fits_template(text, file, name)


def _fits_template(text: str, file: str, name: str) -> bool:
    """Earlier versions wrote no checksum."""
    pattern = re.escape(_template(file).safe_substitute(name=name, NAME=name.upper()))
    facts = "COUNT|BYTES|[0-9]+_[A-Z_]+"
    macro = f"#define {name.upper()}_(?:IN|OUT)PUT_(?:{facts}) .*"
    for field in set(_template(file).get_identifiers()) - {"name", "NAME"}:
        value = f"{macro}(?:\n{macro})*" if field in ("inputs", "outputs") else r"\S*"
        pattern = pattern.replace(re.escape(f"${field}"), value)
    return bool(re.fullmatch(pattern, text))


def _template(file: str) -> Template:
    def read(file: str) -> str:
        return files(__package__).joinpath("templates", file).read_text("utf-8")

    return Template(read(file).replace("$helpers", read("helpers.c")))


def tensor_macros(prefix: str, operands: Mapping[str, Operand], views: Sequence[View]) -> str:
    """For the inputs or the outputs, with a prefix such as MODEL_INPUT."""
    macros = {f"{prefix}_COUNT": str(len(operands))}
    for number, (name, operand) in enumerate(operands.items()):
        facts = _facts(name, operand, list(map(highest, views[number].shape)))
        macros |= {f"{prefix}_{number}_{key}": value for key, value in facts}
    macros[f"{prefix}_BYTES"] = _braced(*(f"{prefix}_{n}_BYTES" for n in range(len(operands))), 0)
    return _definitions(macros)


def _braced(*items: object) -> str:
    return "{" + ", ".join(map(str, items)) + "}"


def _definitions(macros: Mapping[str, object]) -> str:
    return "\n".join(f"#define {macro} {value}" for macro, value in macros.items())


def resizing_declarations(name: str, program: Program) -> str:
    """What the header adds for open extents."""
    prefix, lines = name.upper(), list[str]()
    macros: dict[str, object] = {f"{prefix}_EXTENT_COUNT": len(program.given)}
    for number, extent in enumerate(program.given):
        macros[f"{prefix}_EXTENT_{number}_NAME"] = c_string(str(extent))
        macros[f"{prefix}_EXTENT_{number}_MAX"] = bounds(extent).high
    for role, views in ("input", program.inputs), ("output", program.outputs):
        sizes = (view.element.storage.itemsize for view in views)
        macros[f"{prefix}_{role.upper()}_RANKS"] = _braced(*(view.rank for view in views), 0)
        macros[f"{prefix}_{role.upper()}_ELEMENT_BYTES"] = _braced(*sizes, 0)
        lines += (f"{role} {n} is {list(view.shape)}" for n, view in enumerate(views))
    given = symbols_of(*program.given)
    lines += (
        f"it needs {each}"
        for each in program.assumptions
        if not is_fixed(each.extent) and symbols_of(each.extent) <= given
    )
    shown = (f"       {line:.200}" for line in lines[:MOST_FORMULAS])
    return _filled("resizing.h", name, formulas="\n".join(shown), macros=_definitions(macros))


def state_declarations(name: str) -> str:
    return _filled("state.h", name)


def _facts(name: str, operand: Operand, dims: Sequence[int]) -> Iterator[tuple[str, str]]:
    dtype = STANDARD.dtype(operand)
    yield "NAME", c_string(name)
    yield "TYPE", C_TYPES.get(dtype.name, f"{dtype.name}_t")
    yield "RANK", str(len(dims))
    yield "SHAPE", _braced(*dims or [1])
    yield "ELEMENTS", str(prod(dims))
    yield "BYTES", str(prod(dims) * dtype.itemsize)
    if operand.channels:
        yield "CHANNEL_AXIS", str(operand.channels.axis)
        yield "SCALES", _braced(*(f"{scale:.8e}f" for scale in operand.channels.scales))
    elif operand.quantized:
        yield "SCALE", f"{operand.scale:.8e}f"
        yield "ZERO_POINT", f"({operand.zero_point})"


def c_string(text: str) -> str:
    """A literal of its UTF-8 bytes. A question mark is escaped too, as it may start a trigraph."""

    def escaped(byte: int) -> str:
        return chr(byte) if 32 <= byte < 127 and chr(byte) not in '"\\?' else f"\\{byte:03o}"

    return '"' + "".join(map(escaped, text.encode(errors="backslashreplace"))) + '"'
