"""A client of the built library, through ctypes."""

import ctypes
from ctypes import POINTER, byref, c_char_p, c_float, c_int32, c_uint32, c_void_p

import numpy as np

import nncli
from nncli.capi import interface
from nncli.devices.c_interface import PREFIX
from nncli.errors import ResultCode
from nncli.model import Lifetime, OperandType
from nncli.ops import standard_operation

OK, NULL, BAD_DATA, OP_FAILED, BAD_STATE, TOO_SMALL, MISSED = 0, 3, 4, 5, 6, 8, 10
FLOATS = OperandType.TENSOR_FLOAT32


class Type(ctypes.Structure):
    _fields_ = [
        ("code", c_int32),
        ("rank", c_uint32),
        ("extents", POINTER(c_uint32)),
        ("scale", c_float),
        ("zero_point", c_int32),
    ]


class Scales(ctypes.Structure):
    _fields_ = [("axis", c_uint32), ("count", c_uint32), ("scales", POINTER(c_float))]


def unary(*types, shape=(2,)):
    """A model that applies these operations in turn."""
    b = nncli.Builder()
    value = b.input("x", FLOATS, shape)
    for type in types:
        value = b.add(type, value)
    return b.model(value)


def array(values, type=c_uint32):
    return (type * len(values))(*values)


def counted(values):
    return len(values), array(values)


def describe(code, shape=(), scale=0.0, zero_point=0):
    extents = array([extent or 0 for extent in shape]) if shape else None
    return byref(Type(code, len(shape or ()), extents, scale, zero_point))


def buffer(values):
    """The pointer and length of an array; None omits the argument."""
    return (None, 0) if values is None else (values.ctypes, values.nbytes)


def _ctype(spelling):
    if spelling == "void":
        return None
    is_pointer = spelling.endswith("*") or spelling == "uintptr_t"
    name = spelling if spelling == "size_t" else spelling.removesuffix("_t")
    return c_void_p if is_pointer else getattr(ctypes, f"c_{name}")


class Client:
    """Has each function as an attribute, without the prefix."""

    def __init__(self, path):
        library = ctypes.CDLL(str(path))
        for export in interface.exports():
            function = library[export.name]
            function.argtypes = [_ctype(p.ctype.spelling) for p in export.parameters]
            function.restype = _ctype(export.result)
            setattr(self, export.name.removeprefix(PREFIX).lstrip("_"), function)

    def ok(self, name, *arguments):
        if code := getattr(self, name)(*arguments):
            raise Refused(ResultCode(code), name)

    def get(self, name, *arguments, type=c_void_p):
        """Calls a function whose last parameter receives a value, by default a handle."""
        result = type()
        self.ok(name, *arguments, byref(result))
        return result.value

    def devices(self):
        count = self.get("getDeviceCount", type=c_uint32)
        handles = [self.get("getDevice", index) for index in range(count)]
        return {self.get("Device_getName", h, type=c_char_p).decode(): h for h in handles}

    def device_list(self, *names):
        return array([self.devices()[name] for name in names], c_void_p), len(names)

    def model(self, graph, relaxed=False, finish=True):
        """Builds a graph call by call. Values come last, which NNAPI allows."""
        model = self.get("Model_create")
        for index, o in enumerate(graph.operands):
            self.ok("Model_addOperand", model, describe(o.type, o.shape, o.scale, o.zero_point))
            if o.subgraph:
                subgraph = self.model(o.subgraph)
                self.ok("Model_setOperandValueFromModel", model, index, subgraph)
                self.Model_free(subgraph)
            if o.channels:
                scales = Scales(o.channels.axis, len(o.channels.scales))
                scales.scales = array(o.channels.scales, c_float)
                self.ok("Model_setOperandSymmPerChannelQuantParams", model, index, byref(scales))
        for operation in graph.operations:
            edges = *counted(operation.inputs), *counted(operation.outputs)
            self.ok("Model_addOperation", model, standard_operation(operation.type).code, *edges)
        for index, o in enumerate(graph.operands):
            if o.data is not None or o.lifetime is Lifetime.NO_VALUE:
                content = None if o.data is None else np.frombuffer(o.data, np.uint8)
                self.ok("Model_setOperandValue", model, index, *buffer(content))
        edges = *counted(graph.inputs), *counted(graph.outputs)
        self.ok("Model_identifyInputsAndOutputs", model, *edges)
        if relaxed:
            self.ok("Model_relaxComputationFloat32toFloat16", model, True)
        if finish:
            self.ok("Model_finish", model)
        return model

    def compilation(self, model, devices=("nnapi-reference",), finish=True):
        """Of an nncli model. Without devices, the runtime chooses."""
        handle = self.model(model.main, model.relaxed)
        if devices:
            made = self.get("Compilation_createForDevices", handle, *self.device_list(*devices))
        else:
            made = self.get("Compilation_create", handle)
        self.Model_free(handle)
        if finish:
            self.ok("Compilation_finish", made)
        return made

    def execution(self, compilation, inputs, outputs):
        execution = self.get("Execution_create", compilation)
        for name, arrays in ("Execution_setInput", inputs), ("Execution_setOutput", outputs):
            for index, values in enumerate(arrays):
                self.ok(name, execution, index, None, *buffer(values))
        return execution

    def output_shape(self, execution, index=0):
        """The result code, and the shape."""
        rank = c_uint32()
        code = self.Execution_getOutputOperandRank(execution, index, byref(rank))
        extents = array([0] * rank.value)
        if rank.value:
            assert self.Execution_getOutputOperandDimensions(execution, index, extents) == code
        return code, tuple(extents)


class Refused(Exception):
    """Its arguments are the result code and the function."""
