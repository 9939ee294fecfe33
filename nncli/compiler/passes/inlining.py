"""Has a reduction compute the elementwise layer that it reads, so that nothing stores it.

A norm's deviations are read twice, but subtracting again is quicker than a trip to memory.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import accumulate

from nncli.compiler.ir.formulas import Expression, Formula
from nncli.compiler.ir.layers import Computation, Layer, Map, Program, Reduce, Step
from nncli.compiler.ir.uses import Uses
from nncli.compiler.ir.views import Role, Table, View, collapse

LONGEST_REPEATED_FORMULA = 3
"""A difference, and the clamp to finite numbers that NNAPI gives it."""


def inline(program: Program) -> Program:
    uses = Uses(program)
    steps: dict[int, Step] = dict(enumerate(program.steps))
    blocks = list(accumulate(int(not isinstance(step, Layer)) for step in program.steps))
    for position in reversed(range(len(program.steps))):
        source = steps[position]
        if not isinstance(source, Map) or uses.writers[source.output.buffer] != {position}:
            continue
        readers = {at: steps.get(at) for at in uses.readers[source.output.buffer]}
        if not any(isinstance(reader, Reduce) for reader in readers.values()):
            continue
        if not _may_be_put_off(source) or (len(readers) > 1 and not _is_cheap(source)):
            continue
        changed = {
            at: layer
            for at, reader in readers.items()
            if isinstance(reader, Map | Reduce) and blocks[at] == blocks[position]
            if (layer := _inlined(source, reader))
        }
        if len(changed) == len(readers):
            uses.dissolve(steps, position, changed)
    return replace(program, steps=list(steps.values()))


def _may_be_put_off(layer: Map) -> bool:
    """Its operands must not change meanwhile, and must be as quick to read as its result."""
    return layer.output.buffer.role is Role.TEMPORARY and not any(
        view.buffer.is_reassigned
        or isinstance(view, Table)
        or view.strides[-1:] not in ((0,), (1,))
        for view in layer.operands
    )


def _is_cheap(layer: Map) -> bool:
    large = {view for view in layer.operands if 0 not in collapse([view])[0].strides}
    return len(large) <= 1 and layer.epilogue.length <= LONGEST_REPEATED_FORMULA


def _inlined(source: Map, reader: Map | Reduce) -> Computation | None:
    if not (ending := _substituted(source, reader.epilogue, reader.operands)):
        return None
    origins = tuple(dict.fromkeys(source.origins + reader.origins))
    reader = replace(reader, epilogue=ending[0], operands=ending[1], origins=origins)
    if isinstance(reader, Map):
        return None if reader.displacement else reader
    term = _substituted(source, reader.term, reader.inputs)
    return term and replace(reader, term=term[0], inputs=term[1])


def _substituted(
    source: Map, formula: Formula, views: tuple[View, ...]
) -> tuple[Formula, tuple[View, ...]] | None:
    """For a formula whose last parameters are these views: one that reads the source's operands."""
    links = {
        view: _operands_at(source, view) for view in views if view.buffer is source.output.buffer
    }
    if not all(links.values()):
        return None
    new = tuple(dict.fromkeys(each for view in views for each in links.get(view) or [view]))
    own = [parameter.dtype for parameter in formula.parameters[: -len(views) or None]]

    def composed(*arguments: Expression) -> Expression:
        values = dict(zip(new, arguments[len(own) :], strict=True))
        for link, operands in links.items():
            values[link] = source.epilogue(*(values[view] for view in operands))
        return formula(*arguments[: len(own)], *(values[view] for view in views))

    return Formula.trace(composed, *own, *(view.dtype for view in new)), new


def _operands_at(source: Map, link: View) -> list[View]:
    """The source's operands in the shape of `link`; none unless that has each result once."""
    order = link.memory_order()
    stored = link.transpose(order)
    if isinstance(link, Table) or collapse([stored]) != collapse([source.output]):
        return []
    reshaped = [view.try_reshape(stored.shape) for view in source.operands]
    back = [order.index(axis) for axis in range(link.rank)]
    return [view.transpose(back) for view in reshaped if view] if all(reshaped) else []
