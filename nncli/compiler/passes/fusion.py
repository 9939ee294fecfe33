"""Folds an elementwise layer into the layer that makes its input, saving a trip to memory."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from nncli.compiler.ir.formulas import Expression, Formula
from nncli.compiler.ir.layers import Computation, Layer, Map, Product, Program, Step
from nncli.compiler.ir.uses import Uses
from nncli.compiler.ir.views import Role, Table, View, collapse

MOST_FUSED_LAYERS = 12


def fuse(program: Program) -> Program:
    uses = Uses(program)
    steps: dict[int, Step] = dict(enumerate(program.steps))
    lengths = dict.fromkeys(steps, 1)

    def absorb_one(position: int, consumer: Map, block_start: int) -> bool:
        for earlier, link in _links(consumer, position, uses):
            producer, length = steps.get(earlier), lengths[earlier] + lengths[position]
            if earlier < block_start or length > MOST_FUSED_LAYERS:
                continue
            if isinstance(producer, Computation) and (fused := _fused(producer, consumer, link)):
                uses.remove(earlier, producer)
                uses.remove(position, consumer)
                uses.add(position, fused)
                del steps[earlier]
                steps[position], lengths[position] = fused, length
                return True
        return False

    block_start = 0
    for position, step in enumerate(program.steps):
        if not isinstance(step, Layer):
            block_start = position
        while _can_absorb(consumer := steps[position]):
            assert isinstance(consumer, Map)
            if not absorb_one(position, consumer, block_start):
                break
    return replace(program, steps=list(steps.values()))


def _can_absorb(step: Step) -> bool:
    # A loop variable is assigned after all its readers, so no reader may fuse into the assignment.
    return isinstance(step, Map) and not step.output.buffer.is_reassigned


def _links(consumer: Map, position: int, uses: Uses) -> Iterator[tuple[int, View]]:
    """The temporaries that one layer writes and only this one reads, the latest writer first."""
    found = {
        max(uses.writers[view.buffer]): view
        for view in consumer.operands
        if view.buffer.role is Role.TEMPORARY
        and len(uses.writers[view.buffer]) == 1
        and uses.readers[view.buffer] == {position}
    }
    return ((writer, found[writer]) for writer in sorted(found, reverse=True))


def _fused(producer: Computation, consumer: Map, link: View) -> Computation | None:
    """One layer for both, if the consumer reads each element of `link` just as it is made."""
    made = producer.output
    shares_link = {view for view in consumer.operands if view.buffer is link.buffer}
    if isinstance(link, Table) or shares_link != {link} or collapse([link]) != collapse([made]):
        return None
    others = [view for view in dict.fromkeys(consumer.operands) if view != link]
    if isinstance(producer, Product) and any(isinstance(view, Table) for view in others):
        return None
    attempts = [view.try_reshape(made.shape) for view in (consumer.output, *others)]
    reshaped = [view for view in attempts if view is not None]
    if len(reshaped) < len(attempts) or (made.size != 1 and _is_scattered(reshaped[0], made)):
        return None
    if consumer.is_copy:
        return replace(producer, output=reshaped[0])
    own = len(producer.epilogue.parameters)

    def composed(*arguments: Expression) -> Expression:
        values = dict(zip(others, arguments[own:], strict=True))
        values[link] = producer.epilogue(*arguments[:own])
        return consumer.epilogue(*(values[view] for view in consumer.operands))

    dtypes = [value.dtype for value in producer.epilogue.parameters] + [v.dtype for v in others]
    return replace(
        producer,
        output=reshaped[0],
        operands=(*producer.operands, *reshaped[1:]),
        epilogue=Formula.trace(composed, *dtypes),
        origins=tuple(dict.fromkeys(producer.origins + consumer.origins)),
    )


def _is_scattered(output: View, made: View) -> bool:
    return output.shape[-1] != 1 and output.strides[-1] != made.strides[-1]
