"""Models, built call by call. Each call refuses what NNAPI refuses at that call."""

from dataclasses import replace
from typing import Any

from nncli import limits
from nncli.capi import capture, messages, settings
from nncli.capi.abi import LargeHandle, Pointer, export, ffi, require_array, text
from nncli.capi.devices import platform, read_drivers
from nncli.capi.memory import Memory
from nncli.capi.operands import Port, byte_size, dtype_of, read_operand
from nncli.errors import BadData, BadState, ProblemsFound
from nncli.graph.finishing import finish
from nncli.graph.operand_rules import PER_CHANNEL, check_operand
from nncli.graph.ordering import in_execution_order
from nncli.model import ChannelQuantization, Graph, Lifetime, Model, Operand, OperandType, Operation
from nncli.model.graph import CONSTANT_COPY_BYTES
from nncli.ops import Violation, standard_operation
from nncli.ops.admission import admission_violations, bind_for_admission
from nncli.runtime.admission import Admission, admit


class ClientModel(LargeHandle):
    noun = "model"

    def __init__(self) -> None:
        super().__init__()
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        self.recorder: capture.RunRecorder | None = None
        self._operands: list[Operand] = []
        self._operations: list[Operation] = []
        self._input_indexes: tuple[int, ...] = ()
        self._output_indexes: tuple[int, ...] = ()
        self._relaxed = False
        self._is_open = True
        self._finished: Admission | None = None

    def finished(self) -> Admission:
        if self._finished is None:
            raise BadState("the model is not finished" if self._is_open else "the model is invalid")
        return self._finished

    @export("Model_addOperand")
    def add_operand(self, type: Pointer) -> None:
        self._require_open()
        try:
            if type.extents and not type.rank:
                raise BadData("the rank is 0, but the dimensions are not NULL")
            if len(self._operands) >= limits.OPERANDS:
                raise BadData(f"a model may have at most {limits.OPERANDS:,} operands")
            self._operands.append(read_operand(type))
        except BadData as error:
            error.locate(f"operand {len(self._operands)}")
            raise

    @export("Model_setOperandValue")
    def set_value(self, index: int, buffer: Pointer, length: int) -> None:
        require_array("the buffer", buffer, length)
        self._operand(index)
        if not buffer:
            self._give(index, Lifetime.NO_VALUE)
            return
        self._require_length(index, length)
        content = ffi.buffer(buffer, length)
        if length <= CONSTANT_COPY_BYTES:
            self._give(index, Lifetime.CONSTANT_COPY, bytes(content))
        else:
            self._give(index, Lifetime.CONSTANT_REFERENCE, memoryview(content))

    @export("Model_setOperandValueFromMemory")
    def set_value_from_memory(self, index: int, memory: Memory, offset: int, length: int) -> None:
        self._require_length(index, length)
        self._give(index, Lifetime.CONSTANT_REFERENCE, memory.region(offset, length))

    @export("Model_setOperandValueFromModel")
    def set_value_from_model(self, index: int, value: "ClientModel") -> None:
        self._require_open()
        subgraph = value.finished().model.main
        self._operand(index)
        self._give(index, Lifetime.SUBGRAPH, subgraph=subgraph)

    @export("Model_setOperandSymmPerChannelQuantParams")
    def set_channel_scales(self, index: int, parameters: Pointer) -> None:
        operand, axis, count = self._operand(index), parameters.axis, parameters.count
        if operand.type is not PER_CHANNEL:
            raise BadData(f"operand {index} is {operand.type}, but must be {PER_CHANNEL}")
        if not parameters.scales:
            raise BadData(f"operand {index}: the scales are NULL")
        if (operand.shape or ())[axis : axis + 1] != (count,):
            raise BadData(
                f"operand {index} is {operand.describe()}, "
                f"so it cannot have {count} scales along axis {axis}"
            )
        scales = tuple(ffi.unpack(parameters.scales, count))
        operand = replace(operand, channels=ChannelQuantization(axis, scales))
        for violation in check_operand(operand):
            raise BadData(f"operand {index}: {violation.message}")
        self._operands[index] = operand

    @export("Model_setOperandExtensionData")
    def set_extension_data(self, index: int, data: Pointer, length: int) -> None:
        require_array("the data", data, length)
        operand = self._operand(index)
        if isinstance(operand.type, OperandType):
            raise BadData(f"operand {index} is {operand.type}, which is not an extension's type")
        if length > limits.DESCRIPTION_BYTES:
            raise BadData(
                f"the data has {length:,} bytes; the limit is {limits.DESCRIPTION_BYTES:,}"
            )
        parameters = bytes(ffi.buffer(data, length)) if data else None
        self._operands[index] = replace(operand, extension_params=parameters)

    @export("Model_getExtensionOperandType")
    @export("Model_getExtensionOperationType")
    def get_extension_type(self, name: Pointer, code: int, type: Pointer) -> None:
        type[0] = platform().encode(text(name), code)

    @export("Model_addOperation")
    def add_operation(
        self, code: int, input_count: int, inputs: Pointer, output_count: int, outputs: Pointer
    ) -> None:
        self._require_open()
        declaration = standard_operation(code)
        type = declaration.name if declaration else platform().decode(code)
        if type is None:
            raise BadData(f"there is no operation with the code {code}")
        operation = Operation(
            type,
            self._read_indexes("inputs", inputs, input_count),
            self._read_indexes("outputs", outputs, output_count),
        )
        if violations := self._early_violations(operation):
            capture.save_invalid(self._snapshot([*self._operations, operation]))
            reasons = "; ".join(violation.message for violation in violations)
            place = operation.describe(len(self._operations))
            raise BadData(f"{place}: {reasons}", violations[0].fix)
        self._operations.append(operation)

    def _early_violations(self, operation: Operation) -> list[Violation]:
        if not isinstance(operation.type, str):
            return []
        inputs = [self._operands[index] for index in operation.inputs]
        outputs = [self._operands[index] for index in operation.outputs]
        try:
            op = bind_for_admission(operation.type, inputs, outputs)
        except Violation as violation:
            return [violation]
        # The rules rely on each operand's subgraph and per-channel scales, which may come later.
        is_complete = not any(map(check_operand, inputs + outputs))
        return admission_violations(op) if is_complete else []

    @export("Model_identifyInputsAndOutputs")
    def identify_inputs_and_outputs(
        self, input_count: int, inputs: Pointer, output_count: int, outputs: Pointer
    ) -> None:
        self._require_open()
        read = self._read_indexes("inputs", inputs, input_count)
        written = self._read_indexes("outputs", outputs, output_count)
        operands = list(self._operands)
        for indexes, lifetime in (
            (read, Lifetime.SUBGRAPH_INPUT),
            (written, Lifetime.SUBGRAPH_OUTPUT),
        ):
            for index in indexes:
                if (earlier := operands[index].lifetime) is not Lifetime.TEMPORARY_VARIABLE:
                    raise BadData(
                        f"operand {index} is already a {earlier.name}, "
                        f"and cannot also be a {lifetime.name}"
                    )
                operands[index] = replace(operands[index], lifetime=lifetime)
        self._operands, self._input_indexes, self._output_indexes = operands, read, written

    @export("Model_relaxComputationFloat32toFloat16")
    def relax(self, allow: bool) -> None:
        self._require_open()
        self._relaxed = bool(allow)

    @export("Model_finish")
    def finish(self) -> None:
        self._require_open()
        self._is_open = False
        model = self._snapshot(self._operations)
        self._operands, self._operations = [], []
        admission = admit(model, settings.current().feature_level)
        validation = admission.validation
        if admission.faults:
            capture.save_invalid(model)
        else:
            # Unused constants are pruned after validation, so that messages use the program's own
            # indexes.
            main = replace(finish(model.main), source_indexes=model.main.source_indexes)
            model = Model(main, relaxed=model.relaxed)
            self.recorder = capture.save_valid(model)
        if validation.feature_level is None:
            validation.require_valid()
        if validation.problems:
            message = "the model needs a higher level than NNCLI_FEATURE_LEVEL"
            raise ProblemsFound(message, problems=validation.problems)
        validation.issue_warnings()
        self.inputs = [Port("input", *pair) for pair in enumerate(model.inputs.values())]
        self.outputs = [Port("output", *pair) for pair in enumerate(model.outputs.values())]
        self.nbytes = sum(o.nbytes or 0 for graph in model.graphs for o in graph.operands)
        self._finished = replace(admission, model=model)

    def _snapshot(self, operations: list[Operation]) -> Model:
        """The model in execution order, with its own copy of the large constants."""
        operands = tuple(
            replace(operand, data=bytes(operand.data))
            if isinstance(operand.data, memoryview)
            else operand
            for operand in self._operands
        )
        graph = Graph(operands, tuple(operations), self._input_indexes, self._output_indexes)
        ordered = tuple(in_execution_order(graph))
        numbers = {id(operation): number for number, operation in enumerate(operations)}
        added_as = tuple(numbers[id(operation)] for operation in ordered)
        graph = replace(graph, operations=ordered, source_indexes=added_as)
        return Model(graph, relaxed=self._relaxed)

    @export("Model_getSupportedOperationsForDevices")
    def get_supported_operations(self, devices: Pointer, count: int, supported: Pointer) -> None:
        drivers = read_drivers(devices, count)
        admission = self.finished()
        problems = admission.refusals(drivers)
        refused = {problem.operation for problem in problems}
        for index, number in enumerate(admission.model.main.source_indexes or ()):
            supported[number] = index not in refused
        if problems:
            refusal = ProblemsFound("the devices do not take these operations", problems=problems)
            messages.show_warning(str(refusal))

    def _require_open(self) -> None:
        if not self._is_open:
            raise BadState("the model is finished, and cannot be changed")

    def _operand(self, index: int) -> Operand:
        """Looks up an operand, after checking that the model may still be changed."""
        self._require_open()
        if not 0 <= index < len(self._operands):
            raise BadData(f"there is no operand {index}: the model has {len(self._operands)}")
        return self._operands[index]

    def _read_indexes(self, name: str, indexes: Any, count: int) -> tuple[int, ...]:
        if not 1 <= count <= limits.OPERANDS:
            raise BadData(f"there are {count:,} {name}, but must be 1 to {limits.OPERANDS:,}")
        for position in range(count):  # one by one, to stop early if the count is too high
            self._operand(indexes[position])
        return tuple(ffi.unpack(indexes, count))

    def _require_length(self, index: int, length: int) -> None:
        operand = self._operand(index)
        size = byte_size(operand.shape, dtype_of(operand.type))
        if size is None:
            raise BadData(
                f"operand {index} is {operand.describe()}, but a constant needs a full shape"
            )
        if length != size:
            raise BadData(
                f"operand {index} is {operand.describe()} and takes {size:,} bytes, "
                f"but the length is {length:,}"
            )

    def _give(
        self,
        index: int,
        lifetime: Lifetime,
        data: bytes | memoryview | None = None,
        subgraph: Graph | None = None,
    ) -> None:
        operand = self._operands[index]
        self._operands[index] = replace(operand, lifetime=lifetime, data=data, subgraph=subgraph)


@export("Model_create")
def create(model: Pointer) -> None:
    model[0] = ClientModel().new_handle()


@export("Model_free")
def free(model: int) -> None:
    ClientModel.release(model)
