"""Rewriting a model until a device takes all of it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

from nncli.errors import Problem, ProblemsFound
from nncli.model import FeatureLevel, Graph, Model, OperandType
from nncli.ops import extra
from nncli.ops.arguments import Q8_SIGNED
from nncli.rewrite import signedness
from nncli.rewrite.editing import map_graphs, with_main, with_shapes
from nncli.rewrite.folding import fold
from nncli.rewrite.islands import quantize_means
from nncli.rewrite.rule import Change, Fidelity
from nncli.rewrite.search import Search, Support
from nncli.rewrite.sizing import with_sizes
from nncli.rewrite.storage import store_natively

TO_UINT8 = "int8 as uint8"


@dataclass(frozen=True)
class Adaptation:
    model: Model
    changes: tuple[Change, ...]
    left: tuple[Problem, ...]  # the operations that the device still refuses, and why
    # How many would be left but for the file's format, if `adapt` was given `left_in`.
    fewest_refused: int | None = field(default=None, kw_only=True, repr=False)
    search: Search | None = field(default=None, kw_only=True, repr=False, compare=False)

    @property
    def fidelity(self) -> Fidelity:
        return max((change.fidelity for change in self.changes), default=Fidelity.IDENTICAL)


def adapt(
    model: Model,
    support: Support,
    approximate: bool = False,
    left_in: Callable[[Model], tuple[Problem, ...]] | None = None,
    may_use_uint8: bool = True,
    level: int = max(FeatureLevel),
) -> Adaptation:
    """Replaces the operations that the device refuses.

    Two rewrites change a whole model: int8 to uint8, and expanding compressed weights. Each is
    used only if the device then refuses less.

    `left_in` judges a finished model in place of `support`, for a target whose file format changes
    its operations. `level` is the device's feature level, which spares a search in newer types.
    """
    lacked = frozenset(type for type in OperandType if type.since > level)
    model, search = with_shapes(model), Search(support, approximate, lacked)
    best: Adaptation | None = None
    counts = []
    for expand, to_unsigned in _variants(model, may_use_uint8):
        try:
            attempt = _attempt(model, search, expand, to_unsigned)
        except ProblemsFound:
            if not to_unsigned:
                raise
            continue  # an operation must stay in int8, and its rank is too high to convert
        if left_in:
            counts.append(len(attempt.left))
            attempt = replace(attempt, left=left_in(attempt.model))
        if best is None or len(attempt.left) < len(best.left):
            best = attempt
        if not best.left:
            break
    assert best is not None
    return replace(best, fewest_refused=min(counts, default=None), search=search)


def _variants(model: Model, may_use_uint8: bool) -> Iterator[tuple[bool, bool]]:
    """Whether to expand weights and whether to move to uint8, with the least change first."""
    graphs = model.main.family()
    has_int8 = may_use_uint8 and any(
        o.type is Q8_SIGNED for graph in graphs for o in graph.operands
    )
    computes_constants = any(
        all(operand.data is not None for operand in graph.select(operation.inputs))
        for graph in graphs
        for operation in graph.operations
    )
    for expand in sorted({False, computes_constants}):
        yield from ((expand, to_unsigned) for to_unsigned in sorted({False, has_int8}))


def _attempt(model: Model, search: Search, expand: bool, to_unsigned: bool) -> Adaptation:
    changes: list[Change] = []
    model = _with_sizes_folded(model, search.support, changes)
    support, exactly = search.support, not search.approximate
    if to_unsigned:
        lacked = search.lacked - {Q8_SIGNED}
        search = replace(search, support=_as_unsigned(support, exactly), lacked=lacked)
    graphs_left = len(model.main.family())

    def rewritten(graph: Graph) -> Graph:
        nonlocal graphs_left
        graphs_left -= 1
        graph = store_natively(fold(graph, changes, expand), search, changes, not graphs_left)
        graph = quantize_means(graph, search, changes)
        graph = search.rewrite(fold(graph, changes, expand), changes)
        return fold(graph, changes, expand)

    model = with_shapes(map_graphs(model, rewritten))
    if to_unsigned:
        changes += _unsigned_changes(model, exactly)
        unsigned = signedness.to_unsigned(model, exactly)
        model = with_shapes(map_graphs(unsigned, lambda graph: fold(graph, changes)))
    return Adaptation(model, tuple(changes), refused(model, support))


def _with_sizes_folded(model: Model, support: Support, changes: list[Change]) -> Model:
    """Folds the arithmetic on known extents, if the device refuses a part of it."""
    main = model.main
    starts = [n for n, o in enumerate(main.operations) if o.type in (extra.SHAPE, extra.RANGE)]
    if not starts or not any(map(support(main).__getitem__, starts)):
        return model
    sized = with_sizes(main, [None] * len(main.inputs))
    kept = {(o.type, o.name) for o in sized.operations}
    changes += (
        Change("constants folded", Fidelity.IDENTICAL, o.type_name, o.name)
        for o in main.operations
        if (o.type, o.name) not in kept
    )
    return with_shapes(with_main(model, sized))


def refused(model: Model, support: Support) -> tuple[Problem, ...]:
    return tuple(
        model.problem_at(graph, index, "supported", refusal)
        for graph in model.graphs
        for index, refusal in enumerate(support(graph))
        if refusal
    )


def _as_unsigned(support: Support, exactly: bool) -> Support:
    """Asks the device about each int8 operation as it will be once it is in uint8."""

    def refusals(graph: Graph) -> list[str | None]:
        answers = iter(support(signedness.to_unsigned(Model(graph), exactly).main))
        counts = (signedness.operation_count(graph, o, exactly) for o in graph.operations)
        return [next(filter(None, list(islice(answers, count))), None) for count in counts]

    return refusals


def _unsigned_changes(model: Model, exactly: bool) -> Iterator[Change]:
    for graph in model.graphs:
        for operation in graph.operations:
            is_signed = signedness.is_signed(graph, operation)
            if is_signed and not signedness.stays_signed(graph, operation, exactly):
                source = operation.type_name, operation.name
                if signedness.rounds_alike(graph, operation):
                    yield Change(TO_UINT8, Fidelity.IDENTICAL, *source)
                else:
                    yield Change(f"{TO_UINT8}, with other rounding", Fidelity.APPROXIMATE, *source)
