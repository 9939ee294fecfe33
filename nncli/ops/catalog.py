"""Finding the declaration of an operation, standard or from an extension."""

import pkgutil
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from importlib import import_module
from itertools import chain
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from nncli.errors import suggest
from nncli.model import (
    EXTRA_EXTENSION,
    TENSOR_INT64,
    Array,
    ExtensionCode,
    Graph,
    Operand,
    OperandType,
    Operation,
)
from nncli.ops import extra, families
from nncli.ops.declaration import Op
from nncli.ops.traits import Trait
from nncli.ops.violation import Violation


@dataclass(frozen=True)
class ExtensionType:
    """An extension's operand type. Its dtype gives NNAPI's byte size."""

    name: str
    code: int
    dtype: DTypeLike
    is_tensor: bool = True


@dataclass(frozen=True)
class Extension:
    name: str
    operand_types: tuple[ExtensionType, ...] = ()
    operations: tuple[type[Op], ...] = ()


# What a device lists in order to be offered the operations of `nncli.ops.extra`.
EXTRA = Extension(EXTRA_EXTENSION, (ExtensionType("TENSOR_INT64", TENSOR_INT64.code, np.int64),))


def _declarations(package: ModuleType, first: Iterable[str] = ()) -> Iterator[type[Op]]:
    """Imports one module at a time, so that a search can stop early: most models need few."""
    others = (module.name for module in pkgutil.iter_modules(package.__path__))
    for name in chain(first, others):
        yield from _declared_in(import_module(f"{package.__name__}.{name}"))


def _declared_in(module: ModuleType) -> Iterator[type[Op]]:
    for member in vars(module).values():
        is_declaration = isinstance(member, type) and issubclass(member, Op)
        if is_declaration and "code" in vars(member) and member.__module__ == module.__name__:
            yield member


@cache
def standard_operations() -> Mapping[str, type[Op]]:
    """Every standard operation by name, in order of code."""
    return {op.name: op for op in sorted(_declarations(families), key=lambda op: op.code)}


@lru_cache(maxsize=256)
def standard_operation(name_or_code: str | int) -> type[Op] | None:
    declarations = _declarations(families, first=families.MOST_USED)
    return next((op for op in declarations if name_or_code in (op.name, op.code)), None)


@cache
def extra_operations() -> Mapping[int, type[Op]]:
    """The operations of nncli's own extension, by code."""
    return {op.code: op for op in sorted(_declarations(extra), key=lambda op: op.code)}


def own_declaration(type: str | ExtensionCode) -> type[Op] | None:
    """Of a standard operation or one of nncli's own; None for another extension's."""
    if isinstance(type, str):
        return standard_operation(type)
    return extra_operations().get(type.code) if type.extension == EXTRA_EXTENSION else None


def has_trait(type: str | ExtensionCode, trait: Trait) -> bool:
    """Nothing is known about another extension's operation, so it is taken for the worst."""
    declaration = own_declaration(type)
    return trait in (declaration.traits if declaration else Trait.JUMPS | Trait.UNBOUNDED)


class Catalog:
    """The standard operations and operand types, nncli's own, and those of some extensions."""

    def __init__(self, extensions: Iterable[Extension] = ()) -> None:
        self.extensions = {extension.name: extension for extension in (EXTRA, *extensions)}
        self.operand_types = {
            ExtensionCode(name, operand_type.code): operand_type
            for name, extension in self.extensions.items()
            for operand_type in extension.operand_types
        }
        self._operations = {
            ExtensionCode(name, declaration.code): declaration
            for name, extension in self.extensions.items()
            for declaration in extension.operations
        }

    def declaration(self, type: str | ExtensionCode) -> type[Op]:
        if found := own_declaration(type):
            return found
        if isinstance(type, str):
            message = f"NNAPI has no operation {type}"
            raise Violation(message, suggest(type, standard_operations()), "known_operation")
        if type in self._operations:
            return self._operations[type]
        if type.extension in self.extensions:
            message = f"{type.extension} has no operation {type.code}"
            raise Violation(message, rule="known_operation")
        raise Violation(f"the extension {type.extension} is not offered", rule="extension")

    def operation_named(self, name: str) -> str | ExtensionCode:
        """Finds the type that a graph stores for the operation NAME or EXTENSION:NAME."""
        if ":" not in name:
            return name
        known = {f"{code.extension}:{op.name}": code for code, op in self._operations.items()}
        if name.startswith(f"{EXTRA_EXTENSION}:"):
            for code, op in extra_operations().items():
                known[f"{EXTRA_EXTENSION}:{op.name}"] = ExtensionCode(EXTRA_EXTENSION, code)
        if name not in known:
            raise Violation(f"there is no operation {name}", suggest(name, known))
        return known[name]

    def bind(self, graph: Graph, operation: Operation) -> Op:
        """The operation with its arguments by name. Raises a `Violation` if no form fits."""
        declaration = self.declaration(operation.type)
        inputs, outputs = graph.select(operation.inputs), graph.select(operation.outputs)
        return declaration(inputs, outputs, operation.inputs, operation.is_imported)

    def dtype(self, operand: Operand) -> np.dtype[Any]:
        """The NumPy type of the operand's values.

        An undeclared extension type is treated as bytes.
        """
        if isinstance(operand.type, OperandType):
            return operand.type.dtype
        declared = self.operand_types.get(operand.type)
        return np.dtype(declared.dtype if declared else np.uint8)

    def constant(self, operand: Operand) -> Array:
        return operand.value(self.dtype(operand))


STANDARD = Catalog()
bind = STANDARD.bind
