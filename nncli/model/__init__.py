"""What a model is made of: frozen data, with no I/O and no knowledge of any operation."""

from nncli.model.graph import (
    CONSTANT_COPY_BYTES,
    EXTRA_EXTENSION,
    ChannelQuantization,
    Graph,
    Lifetime,
    Model,
    Operand,
    Operation,
    Place,
    constant,
    node_note,
    tensor,
    to_float32,
)
from nncli.model.shape import Dims, Shape, agree, common, format_shape, known_dims, merge
from nncli.model.source import Attachment, Source
from nncli.model.types import Array, ExtensionCode, FeatureLevel, OperandType, Type, readable_type

__all__ = [
    "CONSTANT_COPY_BYTES",
    "EXTRA_EXTENSION",
    "Array",
    "Attachment",
    "ChannelQuantization",
    "Dims",
    "ExtensionCode",
    "FeatureLevel",
    "Graph",
    "Lifetime",
    "Model",
    "Operand",
    "OperandType",
    "Operation",
    "Place",
    "Shape",
    "Source",
    "Type",
    "agree",
    "common",
    "constant",
    "format_shape",
    "known_dims",
    "merge",
    "node_note",
    "readable_type",
    "tensor",
    "to_float32",
]
