"""The operations and operand types that a spec may name. An extension's are EXTENSION:NAME."""

from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from nncli.checking.specs.mistakes import SpecMistake
from nncli.devices.discovery import installed_extension
from nncli.errors import BadData, suggest
from nncli.model import ExtensionCode, OperandType
from nncli.ops import Catalog, Extension, Violation, standard_operations


@dataclass(frozen=True)
class ExtensionOperandType:
    """It has those attributes of an `OperandType` that specs use."""

    name: str
    code: ExtensionCode
    dtype: np.dtype[Any]
    is_tensor: bool

    def __str__(self) -> str:
        return self.name


def operation_named(name: str) -> str | ExtensionCode:
    if name in standard_operations():
        return name
    if ":" not in str(name):
        raise SpecMistake(
            f"there is no operation {name}", suggest(str(name), standard_operations())
        )
    try:
        return Catalog([_extension(name.rpartition(":")[0])]).operation_named(name)
    except Violation as violation:
        raise SpecMistake(violation.message, violation.fix) from None


def type_named(name: str) -> OperandType | ExtensionOperandType:
    known: dict[str, OperandType | ExtensionOperandType] = dict(OperandType.__members__)
    if prefix := str(name).rpartition(":")[0]:
        for type in _extension(prefix).operand_types:
            full, code = f"{prefix}:{type.name}", ExtensionCode(prefix, type.code)
            known[full] = ExtensionOperandType(full, code, np.dtype(type.dtype), type.is_tensor)
    if name not in known:
        raise SpecMistake(f"there is no operand type {name}", suggest(str(name), known))
    return known[name]


@cache
def _extension(name: str) -> Extension:
    try:
        return installed_extension(name)
    except BadData as error:
        raise SpecMistake(error.message, error.fix) from None
