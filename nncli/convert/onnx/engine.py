"""ONNX Runtime, as the importer and the device both use it."""

import ctypes
import re
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import onnx
import onnxruntime
from onnx import GraphProto, ModelProto, TensorProto, helper, numpy_helper

from nncli.convert.onnx.protos import nested_nodes, subgraphs
from nncli.errors import OpFailed
from nncli.model import Array

FATAL_ONLY = 4
LARGEST_INLINE_BYTES = 2**16
VERSION: str = onnxruntime.__version__


class OrtSession:
    """A silent ONNX Runtime session, which reports errors as `OpFailed`."""

    def __init__(
        self, model: ModelProto, threads: int = 1, weights: Mapping[str, Array] | None = None
    ) -> None:
        """The inputs that `weights` names become constants, which the engine can pack once."""
        _limit_opset(model)
        options = onnxruntime.SessionOptions()
        self._weights = _as_initializers(model.graph, weights or {})  # the engine may point to them
        if self._weights:
            options.add_external_initializers(list(self._weights), list(self._weights.values()))
        options.log_severity_level = FATAL_ONLY
        options.intra_op_num_threads = threads
        # The higher levels replace operations with approximations of them.
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        # Other devices run between the sessions, and need the cores.
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        # The engine folds a Shape from what onnx infers, which is wrong for a few operators. The
        # importer has already folded all else, except in subgraphs.
        has_subgraphs = any(any(subgraphs(node)) for node in model.graph.node)
        try:
            self._session = _open(model, options, [] if has_subgraphs else ["ConstantFolding"])
        except Exception as error:  # the engine's errors have no common base
            raise OpFailed(_reason(error)) from error

    def output_types(self) -> list[onnx.TypeProto]:
        """What the engine infers. It knows operations that the onnx package does not."""
        types = []
        for output in self._session.get_outputs():
            if match := re.fullmatch(r"tensor\((\w+)\)", output.type):
                element = TensorProto.DataType.Value(match[1].upper())
                # It writes an unknown rank as it writes rank 0.
                types.append(helper.make_tensor_type_proto(element, output.shape or None))
            else:
                types.append(onnx.TypeProto())
        return types

    def run(
        self, feeds: Mapping[str, Any], options: Any, beyond_numpy: bool = False
    ) -> Sequence[Any]:
        """`beyond_numpy` says that an input or output has a type such as bfloat16 or int4."""
        try:
            if not beyond_numpy:
                return list(self._session.run(None, feeds, options))
            values = {name: _to_engine(array) for name, array in feeds.items()}
            return list(map(_from_engine, self._session.run_with_ort_values(None, values, options)))
        except Exception as error:
            raise OpFailed(_reason(error)) from error


def _as_initializers(graph: GraphProto, weights: Mapping[str, Array]) -> dict[str, Any]:
    """Returns the large ones, which stay out of the message, as that holds at most 2 GiB."""
    inputs, large = [info for info in graph.input if info.name not in weights], {}
    graph.ClearField("input")
    graph.input.extend(inputs)
    for name, array in weights.items():
        if array.nbytes <= LARGEST_INLINE_BYTES or is_beyond_numpy(array.dtype):
            graph.initializer.append(numpy_helper.from_array(array, name))
            continue
        element = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = graph.initializer.add(name=name, data_type=element, dims=array.shape)
        tensor.data_location = TensorProto.EXTERNAL
        tensor.external_data.add(key="location", value=name)
        large[name] = onnxruntime.OrtValue.ortvalue_from_numpy(array)
    return large


def is_beyond_numpy(dtype: np.dtype[Any]) -> bool:
    """Such as bfloat16 or int4."""
    return dtype.type.__module__ != "numpy"


def run_options() -> Any:
    """Options for one run. Setting their `terminate` stops that run."""
    options = onnxruntime.RunOptions()
    options.log_severity_level = FATAL_ONLY
    return options


def _open(model: ModelProto, options: Any, disabled_optimizers: Sequence[str] = ()) -> Any:
    return onnxruntime.InferenceSession(
        model.SerializeToString(),
        options,
        ["CPUExecutionProvider"],
        enable_fallback=0,
        disabled_optimizers=set(disabled_optimizers),
    )


@cache
def newest_opset() -> int:
    """The newest opset that ONNX Runtime opens. It has no query for that, so this tries each."""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = FATAL_ONLY
    for version in range(onnx.defs.onnx_opset_version(), 0, -1):
        header = f'<ir_version: 10, opset_import: ["" : {version}]>'
        model = onnx.parser.parse_model(header + "g (float x) => (float y) { y = Relu(x) }")
        try:
            _open(model, options)
        except Exception:
            continue
        return version
    raise OpFailed("ONNX Runtime cannot open any model")


def _limit_opset(model: ModelProto) -> None:
    """Lowers the model's opset to ONNX Runtime's newest, unless a node has changed since."""
    for opset in model.opset_import:
        if opset.domain or opset.version <= newest_opset():
            continue
        for node in nested_nodes(model.graph.node):
            if not node.domain and onnx.defs.has(node.op_type, opset.version):
                since = onnx.defs.get_schema(node.op_type, opset.version).since_version
                if since > newest_opset():
                    raise OpFailed(
                        f"this {node.op_type} is of opset {since}, "
                        f"but ONNX Runtime {VERSION} runs only up to opset {newest_opset()}",
                        "upgrade the onnxruntime package, or export with a lower opset",
                    )
        opset.version = newest_opset()


def _reason(error: Exception) -> str:
    """The message without its status code, source paths and C++ signatures."""
    text = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : ", "", " ".join(str(error).split()))
    text = text.replace(" node with name ''", "")
    source_line = r"\S+\.(?:cc|cpp|h):\d+ (?:[^()]*\((?:[^()]|\([^()]*\))*\)(?: const)? )?"
    return re.sub(source_line + r"(?:\[with .*?\] )?", "", text)[:400]


def _to_engine(array: Array) -> Any:
    tensor = numpy_helper.from_array(np.asarray(array))  # packs the types of under a byte
    value = onnxruntime.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
    ctypes.memmove(value.data_ptr(), tensor.raw_data, value.tensor_size_in_bytes())
    return value


def _from_engine(value: Any) -> Array:
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    tensor = TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=content)
    return numpy_helper.to_array(tensor).copy()
