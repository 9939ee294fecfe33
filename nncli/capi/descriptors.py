"""Memory descriptors: the roles and shape from which a memory is made."""

from dataclasses import replace

from nncli.capi.abi import Handle, Pointer, UnexpectedNull, export
from nncli.capi.compilations import Compilation
from nncli.capi.memory import Memory, Role, storage_of
from nncli.capi.operands import Port, port_at, read_extents
from nncli.errors import BadData, BadState
from nncli.model import Operand, Shape, agree, format_shape, merge


class MemoryDescriptor(Handle):
    noun = "memory descriptor"

    def __init__(self) -> None:
        super().__init__()
        self._roles: set[Role] = set()
        self._operand: Operand | None = None  # the operand of the first role that was added
        self._shape: Shape = None
        self._is_finished = False

    @export("MemoryDesc_addInputRole")
    def add_input_role(self, compilation: Compilation, index: int, frequency: float) -> None:
        self._require_open()
        self._add_role(compilation, port_at(compilation.model.inputs, index, "input"), frequency)

    @export("MemoryDesc_addOutputRole")
    def add_output_role(self, compilation: Compilation, index: int, frequency: float) -> None:
        self._require_open()
        self._add_role(compilation, port_at(compilation.model.outputs, index, "output"), frequency)

    def _add_role(self, compilation: Compilation, port: Port, frequency: float) -> None:
        if not compilation.is_ready:
            raise BadData("the compilation is not finished, or has failed")
        if (compilation, port) in self._roles:
            raise BadData(f"{port.label} of this compilation is already a role")
        if not 0 < frequency <= 1:
            raise BadData(f"the frequency is {frequency:g}, but must be above 0 and at most 1")
        first = self._operand or port.operand
        if storage_of(first) != storage_of(port.operand):
            raise BadData(f"{port.label} differs from the earlier roles in type or quantization")
        self._narrow(port.operand.shape)
        self._operand = first
        self._roles.add((compilation, port))

    @export("MemoryDesc_setDimensions")
    def set_dimensions(self, rank: int, dimensions: Pointer) -> None:
        if rank and not dimensions:
            raise UnexpectedNull("dimensions")
        self._require_open()
        self._narrow(read_extents(dimensions, rank))

    def _narrow(self, shape: Shape) -> None:
        if not agree(self._shape, shape):
            raise BadData(
                f"the shape is {format_shape(shape)}, "
                f"but the descriptor already has {format_shape(self._shape)}"
            )
        self._shape = merge(self._shape, shape)

    @export("MemoryDesc_finish")
    def finish(self) -> None:
        self._require_open()
        if not self._roles:
            raise BadData("the descriptor has no role, but must have one")
        self._is_finished = True

    @export("Memory_createFromDesc")
    def create_memory(self, memory: Pointer) -> None:
        if not self._is_finished or self._operand is None:
            raise BadState("the descriptor is not finished")
        operand = replace(self._operand, shape=self._shape)
        memory[0] = Memory.for_roles(operand, frozenset(self._roles)).new_handle()

    def _require_open(self) -> None:
        if self._is_finished:
            raise BadState("the descriptor is finished, and cannot be changed")


@export("MemoryDesc_create")
def create(descriptor: Pointer) -> None:
    descriptor[0] = MemoryDescriptor().new_handle()


@export("MemoryDesc_free")
def free(descriptor: int) -> None:
    MemoryDescriptor.release(descriptor)
