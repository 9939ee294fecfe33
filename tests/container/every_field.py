"""The models behind the frozen files, built in code, and a comparison that misses no field."""

import struct
from dataclasses import fields, replace

import numpy as np

from nncli.model import (
    Attachment,
    ChannelQuantization,
    ExtensionCode,
    Graph,
    Lifetime,
    Model,
    Operand,
    OperandType,
    Operation,
    Source,
    constant,
    tensor,
)
from nncli.ops import extra
from tests import ROOT

FROZEN = ROOT / "formats" / "frozen"
T = OperandType
ODD_FLOATS = np.array([0x80000000, 0x7FC00001, 0xFFC00000, 0x7FC00000, 0x7F800000, 1], "<u4")


def given(name, *description, **details):
    return replace(tensor(*description, name=name, **details), lifetime=Lifetime.SUBGRAPH_INPUT)


def result(name, *description, **details):
    return replace(tensor(*description, name=name, **details), lifetime=Lifetime.SUBGRAPH_OUTPUT)


def minimal():
    operands = given("x", T.TENSOR_FLOAT32, [2]), result("y", T.TENSOR_FLOAT32, [2])
    return Model(Graph(operands, (Operation("RELU", (0,), (1,)),), (0,), (1,)))


def every_field():
    """Valid NNAPI, with every key, operand type and lifetime of the format."""
    negate = replace(minimal().main, operations=(Operation("NEG", (0,), (1,)),), name="négation")
    unused = replace(minimal().main, name="unused")
    widget = ExtensionCode("com.example.widgets", 65535)
    channels = ChannelQuantization(1, (0.1, 2.5))
    operands = (
        given("x", T.TENSOR_FLOAT32, [2]),
        replace(given("flag", T.TENSOR_BOOL8, [1]), rank0=True),
        Operand(T.SUBGRAPH, (), Lifetime.SUBGRAPH, subgraph=negate),
        tensor(T.TENSOR_FLOAT32, [None], name="chosen"),
        result("y", widget, None, extension_params=b"\x00\xff\x10"),
        constant(-0.0, T.FLOAT32),
        constant(-(2**31), T.INT32),
        constant(2**32 - 1, T.UINT32),
        constant(True, T.BOOL),
        constant(65504, T.FLOAT16),
        constant(ODD_FLOATS.view("<f4"), name="odd floats"),
        constant(np.array([0.1, -np.inf], np.float16), name="twin"),
        constant([[1, -2]], T.TENSOR_INT32, scale=0.25, name="twin"),
        constant(np.arange(129), T.TENSOR_QUANT8_ASYMM, scale=0.1, zero_point=255),
        constant(np.arange(128), T.TENSOR_QUANT8_ASYMM_SIGNED, scale=1e-9, zero_point=-128),
        constant([-127, 127], T.TENSOR_QUANT8_SYMM, scale=3),
        constant([[1, -1]], T.TENSOR_QUANT8_SYMM_PER_CHANNEL, channels=channels),
        constant(np.arange(1025) * 63, T.TENSOR_QUANT16_ASYMM, scale=0.125, zero_point=65535),
        replace(constant([-32768], T.TENSOR_QUANT16_SYMM, scale=2), lifetime=Lifetime.POINTER),
        Operand(T.TENSOR_FLOAT32, None, Lifetime.NO_VALUE),
        Operand(widget, (), Lifetime.CONSTANT_COPY, data=struct.pack("<q", -5)),
    )
    operations = (
        Operation("IF", (1, 2, 2, 0), (3,), name="choose/σ"),
        Operation(
            ExtensionCode("org.example.other_2", 7),
            (3, *range(5, len(operands))),
            (4,),
            label="BLEND",
            reason="NNAPI has no such operation",
        ),
    )
    extensions = ("org.example.other_2", 0x7FFF), ("com.example.widgets", 2), ("an.unused.one", 1)
    main = Graph(operands, operations, (1, 0), (4,), "main")
    return Model(main, (unused, negate), extensions, relaxed=True)


def with_source():
    """With the keys that version 2 adds."""
    x = replace(given("x", T.TENSOR_FLOAT32, [1, 2]), alias="serving_x:0", dynamic_axes=(0,))
    operands = x, tensor(T.TENSOR_FLOAT32), result("y", T.TENSOR_FLOAT32)
    operations = (
        Operation("RELU", (0,), (1,), source_node=0, source_outputs=(None,)),
        Operation("RELU1", (1,), (2,), source_node=0, source_outputs=(0,)),
    )
    metadata, files = (Attachment("note", b"\0\xff"),), (Attachment("labels.txt", b"a\nb\n"),)
    source = Source("tflite", "a clamp", "clamp", True, True, metadata, files, "x -> y")
    return Model(Graph(operands, operations, (0,), (2,)), source=source)


def with_open_extents():
    """With what version 3 adds."""
    x = replace(given("x", T.TENSOR_FLOAT32, [None, 2]), extent_names=("batch_size", ""))
    shape = Operation(extra.SHAPE, (0,), (1,), label="SHAPE")
    return Model(Graph((x, result("y", T.TENSOR_INT32, [2])), (shape,), (0,), (1,)))


FROZEN_MODELS = {
    "v1-minimal": minimal,
    "v1-every-field": every_field,
    "v2-source": with_source,
    "v3-extents": with_open_extents,
}


def contents(model):
    """Plain data that is equal only for equal models, without the container's help."""

    def plain(operand):
        values = {field.name: getattr(operand, field.name) for field in fields(operand)}
        return values | {
            "data": None if operand.data is None else bytes(operand.data),
            "subgraph": operand.subgraph and model.graphs.index(operand.subgraph),
        }

    graphs = [
        (graph.name, graph.inputs, graph.outputs, graph.operations, [*map(plain, graph.operands)])
        for graph in model.graphs
    ]
    return graphs, model.extensions, model.relaxed, model.source


def paths(value, path=()):
    """The keys that lead to each value in nested maps and lists."""
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield (*path, key)
            yield from paths(item, (*path, key))
