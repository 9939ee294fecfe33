"""A model that is given in memory: its bytes, and the format that they tell."""

import sys

from nncli import limits
from nncli.container.framing import SIGNATURE
from nncli.decoding import decode
from nncli.errors import BadData
from nncli.files import aligned_copy

TFLITE_IDENTIFIER = slice(4, 8), b"TFL3"
# The tags of ModelProto's fields, one of which begins every ONNX model.
ONNX_TAGS = b"\x08\x12\x1a\x22\x28\x32\x3a\x42\x72"


def content_of(source: object) -> memoryview:
    """A read-only copy of some bytes, or of an ONNX ModelProto's."""
    onnx = sys.modules.get("onnx")  # whoever has a ModelProto has imported it
    if onnx and isinstance(source, onnx.ModelProto):
        try:
            source = source.SerializeToString()
        except Exception as error:  # protobuf's errors have no public base
            raise BadData(
                f"the ModelProto cannot be serialized: {error!s:.120}",
                "save one of over 2 GiB with external data, and load that file",
            ) from error
    if not isinstance(source, bytes | bytearray | memoryview):
        raise TypeError(f"{source!r:.60} is not a path, bytes or an ONNX ModelProto")
    size = memoryview(source).nbytes
    if not 0 < size <= limits.FILE_BYTES:
        raise BadData(f"the model has {size:,} bytes, but must have 1 to {limits.FILE_BYTES:,}")
    return aligned_copy(source)


def ending_of(content: memoryview) -> str:
    place, identifier = TFLITE_IDENTIFIER
    if content[: len(SIGNATURE)] == SIGNATURE:
        return ".nnm"
    if content[place] == identifier:
        return ".tflite"
    if decode(content[:1024], "replace").lstrip().startswith("{"):
        return ".json"
    if content[0] in ONNX_TAGS:
        return ".onnx"
    raise BadData("the bytes are not a .nnm, .json, .tflite or .onnx model")
