"""The memory and the threads for one run at a time of a compiled graph."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from nncli.compiler.image import WORD_BYTES, Bytes, Header, Host, StepWord
from nncli.devices.jit.loader import LoadedCode
from nncli.devices.jit.pages import address_of, zeroed
from nncli.devices.jit.thread_pool import ThreadPool
from nncli.errors import OpFailed
from nncli.model import Array, Operand
from nncli.ops import STANDARD

if TYPE_CHECKING:
    from nncli.devices.jit.resizer import Resizer

LARGEST_STAGED_BYTES = 16 << 10
"""Up to this size, copying a tensor takes Python less time than finding its address."""
CYCLES_WORTH_THREADS = 60_000

# Takes pointers. Declaring them would double the time that a call takes.
_EntryPoint = ctypes.CFUNCTYPE(ctypes.c_int)


class Tensors:
    """The addresses of a run's inputs or outputs. A `Resizer` sets those of open shapes."""

    def __init__(self, operands: Sequence[Operand]) -> None:
        self.addresses = np.zeros(len(operands) + 1, np.int64)
        self.staged: list[tuple[int, Array]] = []
        self.large: list[tuple[int, tuple[int, ...], np.dtype[Any]]] = []
        for number, operand in enumerate(operands):
            shape, dtype = operand.dims, STANDARD.dtype(operand)
            if shape is None:
                continue
            nbytes = np.prod(shape, dtype=np.int64) * dtype.itemsize
            if nbytes > LARGEST_STAGED_BYTES:
                self.large.append((number, shape, dtype))
            else:
                array: Array = np.ndarray(shape, dtype, zeroed(int(nbytes)))
                self.staged.append((number, array))
                self.addresses[number] = address_of(array)


class Workspace:
    """Set the tensors' addresses, call `run(*arguments)`, and `resume` while it says `PAUSED`."""

    def __init__(
        self,
        kernels: LoadedCode,
        runtime: LoadedCode,
        data: Bytes,
        memory: Bytes,
        tensors: tuple[Tensors, Tensors],
        threads: int,
        is_open: bool = False,
    ) -> None:
        list_kernels = ctypes.c_void_p(kernels.address("list_kernels"))
        _EntryPoint(runtime.address("init"))(_pointer(memory), _pointer(data), list_kernels)
        entries = (_EntryPoint(runtime.address(name)) for name in ("resize", "run", "resume"))
        self.resize, self.run, self.resume = entries
        self.words: Array = np.ndarray(len(memory) // WORD_BYTES, np.int64, memory)
        self.header = self.words[: Header.STEPS]
        shape = self.header[Header.STEP_COUNT], len(StepWord)
        self.steps: Array = np.ndarray(shape, np.int64, memory, self.header.nbytes)
        self.inputs, self.outputs = tensors
        self.staged_outputs = [array for _, array in self.outputs.staged]
        self.has_large_tensors = bool(self.inputs.large or self.outputs.large)
        self.large_outputs: list[tuple[int, Array]] = []
        self.resizer: Resizer | None = None
        self.host = np.zeros(len(Host), np.int64)
        arrays: list[Array] = [memory, self.host, self.inputs.addresses, self.outputs.addresses]
        self.arguments = tuple(map(_pointer, arrays))

        divisible = self.steps[self.steps[:, StepWord.UNITS] > 1, StepWord.CYCLES].sum()
        pool = None
        if threads > 1 and (is_open or divisible >= CYCLES_WORTH_THREADS):
            pool = ThreadPool(runtime, threads)
            self.host[Host.PARALLEL_FOR], self.host[Host.POOL] = pool.parallel_for, pool.address
        self._held = kernels, runtime, data, pool

    def bind_large_tensors(self, inputs: Sequence[Array | None]) -> None:
        """Inputs are read where they are, and outputs go to new arrays, listed from the last."""
        for number, _, _ in self.inputs.large:
            if (array := inputs[number]) is None:
                raise omitted_input()
            self.inputs.addresses[number] = address_of(array)
        self.large_outputs = [
            (n, np.empty(dims, dtype)) for n, dims, dtype in self.outputs.large[::-1]
        ]
        for number, array in self.large_outputs:
            self.outputs.addresses[number] = address_of(array)


def omitted_input() -> OpFailed:
    return OpFailed("an input that it needs was omitted")


def _pointer(array: Array) -> Any:
    return ctypes.byref(ctypes.c_char.from_buffer(array.data))
