"""Fitting a workspace to the extents of each run, for a graph that leaves some open."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from math import prod

import numpy as np

from nncli.compiler.image import Header
from nncli.devices.jit.artifact import Artifact
from nncli.devices.jit.pages import address_of, zeroed
from nncli.devices.jit.workspace import Workspace, omitted_input
from nncli.errors import OpFailed
from nncli.graph.schedule import require_memory
from nncli.model import Array, Graph
from nncli.ops import STANDARD


class Unfit(OpFailed):
    def __init__(self) -> None:
        super().__init__("the shapes break an assumption of the compiled code")


class Resizer:
    def __init__(
        self, workspace: Workspace, artifact: Artifact, graph: Graph, max_memory: int
    ) -> None:
        self._workspace: Workspace = weakref.proxy(workspace)  # which holds this
        self._artifact, self._max_memory = artifact, max_memory
        self._open_axes = [
            (number, axis)
            for number, operand in enumerate(graph.select(graph.inputs))
            for axis, extent in enumerate(operand.shape or ())
            if extent is None
        ]
        self._open_inputs = list(dict(self._open_axes))
        # By the stage that tells their shapes: each open output's number, type and extents' words.
        self._outputs: dict[int, list[tuple[int, np.dtype[np.generic], slice]]] = {}
        start = 0
        for number, operand in enumerate(graph.select(graph.outputs)):
            rank, stage = artifact.outputs[number]
            if operand.dims is None:
                entry = number, STANDARD.dtype(operand), slice(start, start + rank)
                self._outputs.setdefault(stage, []).append(entry)
            start += rank
        self._shapes = workspace.words[artifact.shapes_word :][:start]
        self._arena = zeroed(0)
        self._output_bytes = 0

    def start(self, inputs: Sequence[Array | None]) -> None:
        workspace = self._workspace
        arrays = {
            number: array for number in self._open_inputs if (array := inputs[number]) is not None
        }
        if len(arrays) < len(self._open_inputs):
            raise omitted_input()
        for number, array in arrays.items():
            workspace.inputs.addresses[number] = address_of(array)
        extents = [arrays[number].shape[axis] for number, axis in self._open_axes]
        workspace.words[self._artifact.extents_word :][: len(extents)] = extents
        workspace.header[Header.STAGE] = self._output_bytes = 0
        self.update()

    def update(self) -> None:
        """Makes room for all that the extents known so far call for."""
        workspace, header = self._workspace, self._workspace.header
        if workspace.resize(workspace.arguments[0]):
            raise Unfit
        needed, shapes = int(header[Header.ARENA_BYTES]), self._shapes.tolist()
        outputs = self._outputs.get(int(header[Header.STAGE]), ())
        self._output_bytes += sum(prod(shapes[at]) * dtype.itemsize for _, dtype, at in outputs)
        require_memory(self._artifact.working_bytes + needed + self._output_bytes, self._max_memory)
        if needed > len(self._arena):
            old, self._arena = self._arena, zeroed(max(needed, min(2 * needed, self._max_memory)))
            if header[Header.STAGE]:
                self._arena[: len(old)] = old
            header[Header.ARENA] = address_of(self._arena)
            workspace.resize(workspace.arguments[0])
        for number, dtype, at in outputs:
            try:
                array = np.empty(shapes[at], dtype)
            except ValueError:  # it is empty, but its other extents are absurd
                raise Unfit from None
            workspace.outputs.addresses[number] = address_of(array)
            workspace.large_outputs.append((number, array))
        workspace.large_outputs.sort(key=lambda entry: -entry[0])
