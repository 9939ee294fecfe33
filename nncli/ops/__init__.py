"""NNAPI's operations, each declared once, and the scheme in which they are declared."""

from nncli.ops.arguments import (
    Bool,
    Choice,
    Float,
    Image,
    Int,
    Ints,
    Many,
    OneOf,
    Tail,
    Tensor,
)
from nncli.ops.catalog import (
    EXTRA,
    STANDARD,
    Catalog,
    Extension,
    ExtensionType,
    bind,
    has_trait,
    standard_operation,
    standard_operations,
)
from nncli.ops.checks import check, lowest_level
from nncli.ops.clock import Clock
from nncli.ops.declaration import Kernel, Need, Op, operation, rule
from nncli.ops.traits import Trait
from nncli.ops.value import Value
from nncli.ops.violation import Unknown, Violation

__all__ = [
    "EXTRA",
    "STANDARD",
    "Bool",
    "Catalog",
    "Choice",
    "Clock",
    "Extension",
    "ExtensionType",
    "Float",
    "Image",
    "Int",
    "Ints",
    "Kernel",
    "Many",
    "Need",
    "OneOf",
    "Op",
    "Tail",
    "Tensor",
    "Trait",
    "Unknown",
    "Value",
    "Violation",
    "bind",
    "check",
    "has_trait",
    "lowest_level",
    "operation",
    "rule",
    "standard_operation",
    "standard_operations",
]
