"""Memory objects: a mapped file, or a buffer for one tensor that a descriptor describes."""

import mmap
from dataclasses import dataclass
from typing import Any

from nncli.capi.abi import Handle, Pointer, export
from nncli.capi.operands import Port, byte_size, dtype_of
from nncli.errors import BadData, OpFailed
from nncli.model import Operand, format_shape

Role = tuple[Handle, Port]  # a compilation, and one of its inputs or outputs


@dataclass
class DeviceTensor:
    """What a memory from a descriptor holds, and where it may be used."""

    operand: Operand
    roles: frozenset[Role]
    is_written: bool = False


def storage_of(operand: Operand) -> tuple[Any, ...]:
    """How an operand is stored. Operands may share a memory only if this is equal."""
    return (
        operand.type,
        operand.scale,
        operand.zero_point,
        operand.channels,
        operand.extension_params,
    )


class Memory(Handle):
    noun = "memory"

    def __init__(self, content: memoryview, tensor: DeviceTensor | None = None) -> None:
        super().__init__()
        self.content = content
        self.tensor = tensor

    @classmethod
    def for_roles(cls, operand: Operand, roles: frozenset[Role]) -> "Memory":
        size = byte_size(operand.shape, dtype_of(operand.type))
        if size is None:
            raise OpFailed(
                f"no device here allocates a tensor of shape {format_shape(operand.shape)}",
                "give every extent with ANeuralNetworksMemoryDesc_setDimensions",
            )
        return cls(memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE)), DeviceTensor(operand, roles))

    def region(self, offset: int, length: int, role: Role | None = None) -> memoryview:
        """The bytes for an execution's argument or, without a role, for a constant."""
        if self.tensor is None:
            if not length:
                raise BadData("the length is 0, but a mapped memory needs one")
            if offset + length > len(self.content):
                raise BadData(
                    f"{length:,} bytes from offset {offset:,} do not fit "
                    f"in the memory's {len(self.content):,}"
                )
            return self.content[offset : offset + length]
        if role not in self.tensor.roles:
            raise BadData("the memory's descriptor does not list this role")
        if offset or length:
            raise BadData("the offset and length must be 0 for a memory from a descriptor")
        return self.content

    @export("Memory_copy", locks=False)
    def copy(self, target: "Memory") -> None:
        if target is self:
            return
        was_written = self.tensor is None or self.tensor.is_written
        if target.tensor:
            target.tensor.is_written = False
        if not was_written:
            raise BadData("nothing has been written to the source")
        if self.tensor and target.tensor:
            ours, theirs = self.tensor.operand, target.tensor.operand
            if storage_of(ours) != storage_of(theirs) or ours.shape != theirs.shape:
                raise BadData(
                    f"the source is {ours.describe()} and the target {theirs.describe()}, "
                    "but they must be equal in type, shape and quantization"
                )
        if len(self.content) != len(target.content):
            raise BadData(
                f"the source has {len(self.content):,} bytes, "
                f"but the target has {len(target.content):,}"
            )
        if target.content.readonly:
            raise BadData("the target was created without PROT_WRITE")
        target.content[:] = self.content
        if target.tensor:
            target.tensor.is_written = True


@export("Memory_createFromFd")
def create_from_fd(size: int, protect: int, fd: int, offset: int, memory: Pointer) -> None:
    if not size or fd < 0:
        raise BadData(f"the size is {size} and the descriptor {fd}; they must be above 0 and open")
    skipped = offset % mmap.ALLOCATIONGRANULARITY
    access = mmap.ACCESS_WRITE if protect & mmap.PROT_WRITE else mmap.ACCESS_READ
    try:
        mapping = mmap.mmap(fd, skipped + size, access=access, offset=offset - skipped)
    except (OSError, OverflowError, ValueError) as error:
        raise BadData(
            f"cannot map {size:,} bytes from offset {offset:,} of descriptor {fd}: {error}"
        ) from error
    memory[0] = Memory(memoryview(mapping)[skipped:]).new_handle()


@export("Memory_createFromAHardwareBuffer")
def create_from_hardware_buffer(buffer: Pointer, memory: Pointer) -> None:
    raise OpFailed(
        "hardware buffers exist only on Android", "use ANeuralNetworksMemory_createFromFd"
    )


@export("Memory_free")
def free(memory: int) -> None:
    Memory.release(memory)
