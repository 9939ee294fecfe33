"""Which steps of a program touch each buffer."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping

from nncli.compiler.ir.layers import Jump, Layer, Measure, Program, Step
from nncli.compiler.ir.views import Buffer


class Uses:
    """Positions in `program.steps`. The caller writes before the first and reads after the last."""

    def __init__(self, program: Program) -> None:
        self.readers: defaultdict[Buffer, set[int]] = defaultdict(set)
        self.writers: defaultdict[Buffer, set[int]] = defaultdict(set)
        for view in program.inputs:
            self.writers[view.buffer].add(-1)
        for view in program.outputs:
            self.readers[view.buffer].add(len(program.steps))
        for position, step in enumerate(program.steps):
            if isinstance(step, Layer):
                self.add(position, step)
            elif isinstance(step, Jump) and step.unless is not None:
                self.readers[step.unless.buffer].add(position)
            elif isinstance(step, Measure):
                self.readers[step.values.buffer].add(position)

    def add(self, position: int, layer: Layer) -> None:
        for view in layer.reads:
            self.readers[view.buffer].add(position)
        for view in layer.writes:
            self.writers[view.buffer].add(position)

    def remove(self, position: int, layer: Layer) -> None:
        for view in layer.reads:
            self.readers[view.buffer].discard(position)
        for view in layer.writes:
            self.writers[view.buffer].discard(position)

    def dissolve(self, steps: dict[int, Step], position: int, heirs: Mapping[int, Layer]) -> None:
        """Removes a layer from the steps, and puts in the changed layers that now do its work."""
        layer = steps.pop(position)
        assert isinstance(layer, Layer)
        self.remove(position, layer)
        steps.update(heirs)
        for at, heir in heirs.items():
            self.add(at, heir)

    def of(self, buffer: Buffer) -> set[int]:
        return self.readers[buffer] | self.writers[buffer]
