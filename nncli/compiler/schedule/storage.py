"""Stores each product's input in the type that its dot product takes."""

from __future__ import annotations

from dataclasses import replace

from nncli.compiler.ir.builder import ProgramBuilder
from nncli.compiler.ir.elements import Element
from nncli.compiler.ir.layers import Layer, MatMul, Product, Program
from nncli.compiler.ir.tiled import TiledMatMul
from nncli.compiler.ir.views import Buffer, Role, View, allocate
from nncli.compiler.targets.target import DotProduct

OURS = (Role.TEMPORARY, Role.VARIABLE)


class Storage:
    """Collects what the products need, and then changes the buffers in one pass."""

    def __init__(self) -> None:
        self._elements: dict[Buffer, Element] = {}

    def input_for(self, build: ProgramBuilder, layer: Product, dot: DotProduct) -> View:
        """The layer's input, or a copy if its buffer cannot change."""
        x = layer.input
        wanted = x.element.stored_as(dot.input)
        if x.buffer.role in OURS:
            is_usable = self._elements.setdefault(x.buffer, wanted) == wanted
        else:
            reads_past_rows = isinstance(layer, MatMul) and x.shape[-1] % dot.group > 0
            is_usable = x.element == wanted and not reads_past_rows
        if is_usable:
            return x
        first, last = x.reach
        source = View(x.buffer, (last + 1 - first,), (1,), first)
        copy = build.copy(allocate(wanted, source.shape), source)
        return replace(x, buffer=copy.buffer, offset=x.offset - first)

    def apply(self, program: Program) -> Program:
        """Also lengthens each buffer whose last group of inputs a matrix product would overrun."""
        buffers = {old: replace(old, element=new) for old, new in self._elements.items()}
        for layer in program.layers:
            if isinstance(layer, TiledMatMul):
                old, needed = layer.input.buffer, layer.input.reach[1] + 1
                if needed > buffers.get(old, old).size:
                    assert old.role in OURS
                    buffers[old] = replace(buffers.get(old, old), size=needed)

        def changed(view: View) -> View:
            return replace(view, buffer=buffers[view.buffer]) if view.buffer in buffers else view

        steps = [s.with_views(changed) if isinstance(s, Layer) else s for s in program.steps]
        return replace(program, steps=steps)
