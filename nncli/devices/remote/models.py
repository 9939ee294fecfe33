"""Builds a graph in a real NNAPI, call by call."""

from dataclasses import replace

import numpy as np

from nncli.devices.c_interface import CHANNEL_SCALES, OPERAND_DESCRIPTION
from nncli.devices.remote.library import Library
from nncli.devices.remote.script import Argument, Place, Script, Stored
from nncli.model import Array, ExtensionCode, Graph, Lifetime, Operand, OperandType, Shape
from nncli.ops import STANDARD, Catalog


def with_an_input(graph: Graph, catalog: Catalog) -> tuple[Graph, list[Array]]:
    """NNAPI needs one. If there is none, the first constant becomes it, and its value is given."""
    if graph.inputs:
        return graph, []
    operands = list(graph.operands)
    index = next(i for i in graph.operations[0].inputs if operands[i].data is not None)
    value = catalog.constant(operands[index])
    operands[index] = replace(operands[index], lifetime=Lifetime.SUBGRAPH_INPUT, data=None)
    return replace(graph, operands=tuple(operands), inputs=(index,)), [value]


class ModelCalls:
    """Adds the calls to a script's attempt. `handles` has the main model's last."""

    def __init__(self, library: Library, script: Script) -> None:
        self._library, self._script = library, script
        self.handles: dict[Graph, Place] = {}

    def add(self, main: Graph, relaxed: bool) -> Stored:
        for graph in main.family():
            self.handles[graph] = self._script.returned()
            self._add_graph(graph, Stored(self.handles[graph]), relaxed)
        return Stored(self.handles[main])

    def _call(self, name: str, *arguments: Argument) -> None:
        self._library.call(self._script, f"Model_{name}", *arguments)

    def _add_graph(self, graph: Graph, model: Stored, relaxed: bool) -> None:
        self._call("create", model.place)
        for index, operand in enumerate(graph.operands):
            self._call("addOperand", model, self.description(model, operand, operand.shape))
            self._add_details(model, index, operand)
        for operation in graph.operations:
            code: Argument
            if isinstance(operation.type, ExtensionCode):
                code = Stored(self._script.scratch())
                self._look_up("Operation", model, operation.type, code.place)
            else:
                code = STANDARD.declaration(operation.type).code
            indexes = self._indexes(operation.inputs, operation.outputs)
            self._call("addOperation", model, code, *indexes)
        self._call("identifyInputsAndOutputs", model, *self._indexes(graph.inputs, graph.outputs))
        if relaxed:
            self._call("relaxComputationFloat32toFloat16", model, True)
        self._call("finish", model)

    def description(self, model: Argument, operand: Operand, shape: Shape) -> Place:
        script, type = self._script, operand.type
        extents = np.array([extent or 0 for extent in shape or ()], "<u4")
        code = type.value if isinstance(type, OperandType) else 0
        fields = code, len(extents), 0, operand.scale, operand.zero_point
        pointers = {OPERAND_DESCRIPTION.pointer_offset: script.put(extents.tobytes())}
        place = script.put(OPERAND_DESCRIPTION.layout.pack(*fields), pointers if shape else {})
        if isinstance(type, ExtensionCode):
            self._look_up("Operand", model, type, place)  # the code is the first field
        return place

    def _look_up(self, what: str, model: Argument, type: ExtensionCode, result: Place) -> None:
        name = self._script.put_text(type.extension)
        self._call(f"getExtension{what}Type", model, name, type.code, result)

    def _add_details(self, model: Stored, index: int, operand: Operand) -> None:
        script = self._script
        if channels := operand.channels:
            scales = script.put(np.array(channels.scales, "<f4").tobytes())
            fields = CHANNEL_SCALES.layout.pack(channels.axis, len(channels.scales), 0)
            place = script.put(fields, {CHANNEL_SCALES.pointer_offset: scales})
            self._call("setOperandSymmPerChannelQuantParams", model, index, place)
        if params := operand.extension_params:
            self._call("setOperandExtensionData", model, index, script.put(params), len(params))
        if operand.subgraph is not None:
            value = Stored(self.handles[operand.subgraph])
            self._call("setOperandValueFromModel", model, index, value)
        elif operand.data is not None:
            self._call("setOperandValue", model, index, script.put(operand.data), len(operand.data))
        elif operand.omitted:
            self._call("setOperandValue", model, index, 0, 0)

    def _indexes(self, inputs: tuple[int, ...], outputs: tuple[int, ...]) -> list[Argument]:
        places = (self._script.put(np.array(each, "<u4").tobytes()) for each in (inputs, outputs))
        return [len(inputs), next(places), len(outputs), next(places)]
