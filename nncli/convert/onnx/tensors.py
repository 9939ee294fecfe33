"""The values of tensors that a model stores, in its own file or in others beside it."""

import math
from pathlib import Path

import numpy as np
from onnx import SparseTensorProto, TensorProto, helper, numpy_helper

from nncli import limits
from nncli.errors import BadData
from nncli.files import read_file, reading
from nncli.model import Array, format_shape


def to_array(tensor: TensorProto) -> Array:
    _require_sound_shape(tensor.name, list(tensor.dims))
    try:
        return numpy_helper.to_array(tensor)
    except (KeyError, TypeError, ValueError) as error:
        raise BadData(f'tensor "{tensor.name}" is damaged: {error}') from error


def to_dense(sparse: SparseTensorProto) -> Array:
    name, dims = sparse.values.name, list(sparse.dims)
    _require_sound_shape(name, dims)
    values, indices = to_array(sparse.values), to_array(sparse.indices)
    dense = np.zeros(dims, values.dtype)
    try:
        np.put(
            dense, indices if indices.ndim == 1 else np.ravel_multi_index(indices.T, dims), values
        )
    except (IndexError, TypeError, ValueError) as error:
        raise BadData(f'sparse tensor "{name}" is damaged: {error}') from error
    return dense


def _require_sound_shape(name: str, dims: list[int]) -> None:
    if len(dims) > limits.RANK or min(dims, default=0) < 0:
        raise BadData(f'tensor "{name}" has the impossible shape {format_shape(dims)}')
    if math.prod(dims) > limits.OPERAND_BYTES:
        raise BadData(
            f'tensor "{name}" is {format_shape(dims)}, '
            f"but the limit is {limits.OPERAND_BYTES:,} bytes"
        )


class ExternalData:
    """The files that hold a model's larger tensors. Each is read once."""

    def __init__(self, model: Path | None) -> None:
        """A model that is only in memory has no path, and may read no file."""
        self._folder = model.parent if model else Path()
        # Download caches keep the model and its data as links into one other folder.
        self._allowed = (model.parent.resolve(), model.resolve().parent) if model else ()
        self._files: dict[str, memoryview] = {}

    def array(self, tensor: TensorProto, raw_data: memoryview | None = None) -> Array:
        """The tensor's value, wherever it is stored. `raw_data` was cut from its message."""
        if tensor.data_type in _WHOLE_BYTES:
            dtype, dims = helper.tensor_dtype_to_np_dtype(tensor.data_type), list(tensor.dims)
            _require_sound_shape(tensor.name, dims)
            size = math.prod(dims) * dtype.itemsize
            if tensor.data_location == TensorProto.EXTERNAL:
                return np.frombuffer(self._content(tensor, size), dtype).reshape(dims)
            if raw_data is not None and len(raw_data) == size and not tensor.HasField("segment"):
                return np.frombuffer(raw_data, dtype).reshape(dims)
        if raw_data is not None:
            tensor.raw_data = bytes(raw_data)
        self.inline(tensor)
        return to_array(tensor)

    def inline(self, tensor: TensorProto) -> None:
        """Moves the tensor's value into its message, if it is not there."""
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = bytes(self._content(tensor))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")

    def _content(self, tensor: TensorProto, size: int | None = None) -> memoryview:
        entries = _entries(tensor)
        location = entries.get("location", "")
        if location not in self._files:
            path = self.path_of(tensor)
            with reading(f"external data {location}"):
                self._files[location] = read_file(path)
        file = self._files[location]
        try:
            offset = int(entries.get("offset", 0))
            length = int(entries.get("length", len(file) - offset if size is None else size))
        except ValueError as error:
            raise BadData(f'tensor "{tensor.name}" has a damaged offset or length') from error
        if size not in (None, length):
            raise BadData(f'tensor "{tensor.name}" has {length:,} bytes, but takes {size:,}')
        if not 0 <= offset <= offset + length <= len(file):
            raise BadData(
                f'tensor "{tensor.name}" is bytes {offset:,} to {offset + length:,} '
                f"of {location}, which has only {len(file):,}",
                "copy or download that file again",
            )
        return file[offset : offset + length]

    def path_of(self, tensor: TensorProto) -> Path:
        location = _entries(tensor).get("location", "")
        if not self._allowed:
            raise BadData(
                f'tensor "{tensor.name}" is stored in "{location}", but the model has no folder',
                "load the model by its path, or put its external data inside it first",
            )
        if not self._is_inside(location):
            raise BadData(
                f'tensor "{tensor.name}" is stored in "{location}", '
                "which is not inside the model's folder",
                "save the model again, with its data beside it",
            )
        return self._folder / location

    def _is_inside(self, location: str) -> bool:
        if not location or "\0" in location or Path(location).anchor:
            return False
        if ".." in Path(location).parts:
            return False
        try:
            target = (self._folder / location).resolve()
        except RuntimeError:  # links in a circle
            return False
        return any(target.is_relative_to(folder) for folder in self._allowed)


def _entries(tensor: TensorProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in tensor.external_data}


# Element types are numbered in the order of their invention; the packed ones came after these.
_WHOLE_BYTES = set(range(TensorProto.FLOAT, TensorProto.UINT4)) - {TensorProto.STRING}
