"""A TFLite file's metadata entries, and the files that are packed with it.

Those files form a ZIP archive that follows the flatbuffer, so the whole is a ZIP file too.
"""

import io
from collections.abc import Sequence
from typing import BinaryIO

from nncli import limits
from nncli.convert.tflite.format.schema import Table, listed, text
from nncli.errors import BadData
from nncli.model import Attachment, Graph
from nncli.stream import Stream

MODEL_METADATA = "TFLITE_METADATA"  # describes the inputs and outputs, and names the packed files
MIN_RUNTIME_VERSION = "min_runtime_version"
CONTROL_DEPENDENCIES = "model_control_dependencies"
# These refer to operators, tensors or buffers by number, which a conversion changes.
NUMBERED = ("COMPRESSION_METADATA", "OfflineMemoryAllocation", "debug_metadata")
# These describe how one file is laid out, and the writer makes its own.
REGENERATED = (CONTROL_DEPENDENCIES, "buffer_location")

_END_OF_ARCHIVE = b"PK\x05\x06"
_LONGEST_END = 2**16 + 22  # of an archive's last record, with its comment


def read_entries(model: Table) -> list[Attachment]:
    """Each entry's name and content. Those of the deprecated list of buffers have no name."""
    named = [(text(entry.name), entry.buffer) for entry in listed(model.metadata)]
    taken = {buffer for _, buffer in named}
    nameless = [("", buffer) for buffer in listed(model.metadataBuffer) if buffer not in taken]
    entries = [(name, model.buffers[buffer].data) for name, buffer in named + nameless]
    _require_size(sum(len(data) for _, data in entries if data is not None), "its metadata takes")
    return [Attachment(name, b"" if data is None else data.tobytes()) for name, data in entries]


def read_files(content: memoryview) -> list[Attachment]:
    """The files packed with the model. Raises `BadData` if their archive is damaged."""
    if _END_OF_ARCHIVE not in bytes(content[-_LONGEST_END:]):
        return []
    import zipfile  # most models have no archive, and this import is slow
    import zlib

    file = io.BufferedReader(Stream(content))
    try:
        if not zipfile.is_zipfile(file):
            return []
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            _require_size(sum(member.file_size for member in members), "they take")
            return [Attachment(member.filename, archive.read(member)) for member in members]
    except (EOFError, OSError, RuntimeError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise BadData(f"their archive is damaged ({error!s:.80})") from error


def _require_size(size: int, subject: str) -> None:
    if size > limits.ATTACHED_BYTES:
        raise BadData(f"{subject} {size:,} bytes; the limit is {limits.ATTACHED_BYTES:,}")


def append_files(file: BinaryIO, files: Sequence[Attachment]) -> None:
    """Appends a ZIP archive, without dates, and uncompressed as TFLite's readers require."""
    import zipfile

    with zipfile.ZipFile(file, "w") as archive:
        for attached in files:
            archive.writestr(zipfile.ZipInfo(attached.name), attached.content)


def interface_of(graph: Graph, inputs: int | None = None, outputs: int | None = None) -> str:
    """What `MODEL_METADATA` relies on: the order, types and ranks of the inputs and outputs."""
    sides = graph.select(graph.inputs[:inputs]), graph.select(graph.outputs[:outputs])
    return " -> ".join(
        ", ".join(f"{operand.type}/{len(operand.shape or ())}" for operand in side)
        for side in sides
    )
