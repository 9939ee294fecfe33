"""Models that give fixed outputs for any photo, with TFLite metadata if a test wants it."""

from dataclasses import replace

import numpy as np
import pytest

import nncli
from nncli import OperandType
from nncli.model import Attachment, Source

SIDE = 16


def answering(metadata=None, files=None, shape=(1, SIDE, SIDE, 3), **outputs):
    """Saves model.nnm. An output whose value is None repeats the input."""
    builder = nncli.Builder()
    x = builder.input("x", OperandType.TENSOR_FLOAT32, shape)
    results = []
    for name, value in outputs.items():
        if value is None:
            results.append(builder.add("MAXIMUM", x, x, name=name))
        else:
            fixed = builder.constant(value)
            results.append(builder.add("MAXIMUM", fixed, fixed, name=name))
    model = builder.model(*results)
    if metadata:
        packed = tuple(Attachment(name, text.encode()) for name, text in (files or {}).items())
        source = Source(
            metadata=(Attachment("TFLITE_METADATA", metadata),), files=packed, interface="x -> y"
        )
        model = replace(model, source=source)
    nncli.save(model, "model.nnm")


def metadata_of(inputs=(), outputs=()):
    """A table is a dict by field number, and the FlatBuffers library lays it out."""
    builder = pytest.importorskip("flatbuffers").Builder()

    def offset(value):
        if isinstance(value, str):
            return builder.CreateString(value)
        if isinstance(value, np.ndarray):
            return builder.CreateNumpyVector(value)
        if isinstance(value, dict):
            children = {n: offset(v) for n, v in value.items() if not isinstance(v, np.generic)}
            builder.StartObject(8)
            for number, field in value.items():
                if number in children:
                    builder.PrependUOffsetTRelativeSlot(number, children[number], 0)
                else:
                    getattr(builder, f"Prepend{field.dtype.name.title()}Slot")(number, field, 0)
            return builder.EndObject()
        items = [offset(item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()

    builder.Finish(offset({3: [{2: inputs, 3: outputs}]}), b"M001")
    return bytes(builder.Output())


def labelled(file, role=""):
    return {0: role, 6: [{0: file, 2: np.uint8(2)}]}


def normalized(mean, std):
    return {4: [{0: np.uint8(1), 1: {0: np.float32([mean]), 1: np.float32([std])}}]}


def sampled(rate):
    return {3: {0: np.uint8(4), 1: {0: np.uint32(rate)}}}


def centred_boxes_in_pixels():
    return {3: {0: np.uint8(3), 1: {1: np.uint8(3), 2: np.uint8(1)}}}
