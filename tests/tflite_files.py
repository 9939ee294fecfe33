"""TFLite files for tests, made with LiteRT's own classes, and LiteRT's results for them."""

import warnings
from dataclasses import dataclass, field
from typing import Any

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

import nncli
from nncli.convert.formats import extension_operations
from nncli.devices.quiet import quiet

REFERENCE_KERNELS, USUAL_KERNELS = OpResolverType.BUILTIN_REF, OpResolverType.AUTO
PLAIN_KERNELS = OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES
RANDOM = np.random.default_rng(5)


@dataclass(eq=False)
class Tensor:
    dtype: Any
    shape: Any = ()
    value: Any = None  # of a constant, or to feed to an input
    is_constant: bool = False
    scale: Any = None
    zero_point: int = 0
    axis: int = 0
    fields: dict = field(default_factory=dict)  # further ones of the table


def _tensor(value, dtype, is_constant, scale=None, zero_point=0, axis=0, **fields):
    value = np.asarray(value)
    if dtype is None:
        dtype = {"float64": "float32", "int64": "int32"}.get(value.dtype.name)
    value = value.astype(dtype or value.dtype)
    return Tensor(value.dtype, value.shape, value, is_constant, scale, zero_point, axis, fields)


def fed(value, dtype=None, *quantization, **fields):
    """An input, with the value that it is given."""
    return _tensor(value, dtype, False, *quantization, **fields)


def const(value, dtype=None, *quantization, **fields):
    return _tensor(value, dtype, True, *quantization, **fields)


def out(dtype="float32", scale=None, zero_point=0, shape=(), **fields):
    return Tensor(np.dtype(dtype), shape, None, False, scale, zero_point, 0, fields)


def variable(shape, dtype="float32", scale=None, zero_point=0, **fields):
    return out(dtype, scale, zero_point, shape, isVariable=True, **fields)


def floats(*shape):
    return RANDOM.standard_normal(shape).astype(np.float32)


def stored(*shape, dtype="int8"):
    limits = np.iinfo(dtype)
    return RANDOM.integers(limits.min + 1, limits.max, shape, dtype, endpoint=True)


def options(table, **fields):
    return getattr(schema, f"{table}OptionsT")(**fields)


class File:
    """Plain values among an operator's inputs are constants, and None is an absent input."""

    def __init__(self):
        self.model = schema.ModelT(3, [], [], buffers=[schema.BufferT()])
        self.main = self.subgraph()

    def subgraph(self):
        return Subgraph(self.model)

    def to_bytes(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        return bytes(builder.Output())

    def save(self, folder):
        path = folder / "model.tflite"
        path.write_bytes(self.to_bytes())
        return path

    @property
    def values(self):
        return [tensor.value for tensor in self.main.fed]

    def settle_shapes(self):
        """Declares each tensor's shape as LiteRT finds it, as a converter would have."""
        interpreter = invoked(self.to_bytes(), self.values)
        for detail in interpreter.get_tensor_details():
            if detail["index"] < len(self.main.table.tensors):
                table = self.main.table.tensors[detail["index"]]
                table.shape = detail["shape"].tolist()


class Subgraph:
    def __init__(self, model):
        self.model = model
        self.number = len(model.subgraphs)
        self.table = schema.SubGraphT([], [], [], [])
        model.subgraphs.append(self.table)
        self.indexes = {}
        self.fed = []

    def index(self, tensor):
        if tensor is None:
            return -1
        if not isinstance(tensor, Tensor):
            tensor = const(tensor)
        if tensor not in self.indexes:
            self.indexes[tensor] = len(self.table.tensors)
            self.table.tensors.append(self._table(tensor))
            if tensor.value is not None and not tensor.is_constant:
                self.fed.append(tensor)
                self.table.inputs.append(self.indexes[tensor])
        return self.indexes[tensor]

    def _table(self, tensor):
        type = getattr(schema.TensorType, tensor.dtype.name.upper())
        table = schema.TensorT(list(tensor.shape), type, name=f"t{len(self.table.tensors)}")
        if tensor.scale is not None:
            scales = np.ravel(tensor.scale).tolist()
            table.quantization = schema.QuantizationParametersT(
                scale=scales,
                zeroPoint=[tensor.zero_point] * len(scales),
                quantizedDimension=tensor.axis,
            )
        if tensor.is_constant:
            table.buffer = len(self.model.buffers)
            data = np.frombuffer(tensor.value.tobytes(), np.uint8)
            self.model.buffers.append(schema.BufferT(data))
        vars(table).update(tensor.fields)
        return table

    def add(self, name, inputs, outputs=None, options=None, **fields):
        """Returns the output, which is float32 unless it is given; or the list of them."""
        outputs = out() if outputs is None else outputs
        code = getattr(schema.BuiltinOperator, name, schema.BuiltinOperator.CUSTOM)
        custom = name if code == schema.BuiltinOperator.CUSTOM else None
        version = 2 if name == "BROADCAST_TO" else 1
        self.model.operatorCodes.append(schema.OperatorCodeT(min(code, 127), custom, version, code))
        operator = schema.OperatorT(
            len(self.model.operatorCodes) - 1,
            [self.index(tensor) for tensor in inputs],
            [self.index(tensor) for tensor in (outputs if type(outputs) is list else [outputs])],
            **fields,
        )
        if options:
            operator.builtinOptions = options
            operator.builtinOptionsType = getattr(
                schema.BuiltinOptions, type(options).__name__[:-1]
            )
        self.table.operators.append(operator)
        return outputs

    def takes(self, *tensors):
        self.table.inputs = [self.index(tensor) for tensor in tensors]
        return tensors

    def gives(self, *tensors):
        self.table.outputs = [self.index(tensor) for tensor in tensors]


def one_operator(name, inputs, outputs=None, options=None, **fields):
    file = File()
    outputs = file.main.add(name, inputs, outputs, options, **fields)
    file.main.gives(*(outputs if type(outputs) is list else [outputs]))
    return file


def invoked(content, inputs, kernels=REFERENCE_KERNELS, **settings):
    """LiteRT's interpreter, after one run."""
    with quiet():
        interpreter = Interpreter(
            model_content=content,
            experimental_op_resolver_type=kernels,
            **settings,
        )
        details = interpreter.get_input_details()
        for detail, value in zip(details, inputs, strict=True):
            if tuple(detail["shape"]) != value.shape:
                interpreter.resize_tensor_input(detail["index"], value.shape)
        interpreter.allocate_tensors()
        for detail, value in zip(details, inputs, strict=True):
            interpreter.set_tensor(detail["index"], value)
        interpreter.invoke()
    return interpreter


def litert_outputs(content, inputs, kernels=REFERENCE_KERNELS):
    interpreter = invoked(content, inputs, kernels)
    return [
        np.asarray(interpreter.get_tensor(d["index"])) for d in interpreter.get_output_details()
    ]


def our_outputs(model, inputs):
    """Standard operations run on the reference, and only the others on LiteRT."""
    devices = ["nnapi-reference", "litert-cpu"] if model.extensions else ["nnapi-reference"]
    return list(nncli.compile(model, devices).run(inputs).values())


def reasons(model):
    return [problem.message for problem in extension_operations(model)]


def assert_agree(actual, expected, steps=0):
    """Floats within 1e-4, and integers within so many steps."""
    for ours, theirs in zip(actual, expected, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        tolerance = {"atol": 1e-4, "rtol": 1e-4} if ours.dtype.kind in "fc" else {"atol": steps}
        wide = np.promote_types(ours.dtype, np.float32)
        np.testing.assert_allclose(ours.astype(wide), theirs.astype(wide), **tolerance)


def check_file(file, folder, steps=0, **settings):
    """The imported model gives LiteRT's results, and so does the file written from it."""
    expected = litert_outputs(file.to_bytes(), file.values)
    model = nncli.load(file.save(folder), **settings)
    with warnings.catch_warnings(action="ignore", category=nncli.NnapiWarning):
        nncli.save(model, folder / "model.nnm")
    model = nncli.load(folder / "model.nnm")
    assert_agree(our_outputs(model, file.values), expected, steps)
    nncli.save(model, folder / "again.tflite")
    written = (folder / "again.tflite").read_bytes()
    assert_agree(litert_outputs(written, file.values), expected, steps)
    return model


def flattening(batch):
    """As Keras writes it: the batch is found with SHAPE, at run time."""

    def dynamic(*rest):
        return {"shapeSignature": [-1, *rest]}

    file = File()
    add = file.main.add
    x = fed(floats(batch, 2, 3), name="x", **dynamic(2, 3))
    smooth = add("GELU", [x], out(shape=[1, 2, 3], **dynamic(2, 3)), options("Gelu"))
    shape = add("SHAPE", [smooth], out("int32", shape=[3]), options("Shape", outType=2))
    first = options("StridedSlice", shrinkAxisMask=1)
    count = add("STRIDED_SLICE", [shape, [0], [1], [1]], out("int32"), first)
    rows = add("MUL", [count, 2], out("int32"), options("Mul"))
    target = add("PACK", [rows, 3], out("int32", shape=[2]), options("Pack", valuesCount=2))
    file.main.gives(add("RESHAPE", [smooth, target], out(shape=[1, 3], **dynamic(3))))
    file.main.table.tensors[0].shape = [1, 2, 3]
    return file


# The operations that cannot be written to a TFLite file.
WITHOUT_COUNTERPART = {
    *("AXIS_ALIGNED_BBOX_TRANSFORM", "BOX_WITH_NMS_LIMIT", "GENERATE_PROPOSALS"),
    *("HEATMAP_MAX_KEYPOINT", "ROI_ALIGN", "ROI_POOLING"),
}
