"""Keeping a function that NNAPI lacks in one piece, and so in float, while a model is quantized.

The steps that stand for it rely on float precision, as a polynomial or a test for a tie does.
"""

from nncli.model import Graph, Model
from nncli.ops import extra
from nncli.rewrite.adapting import Adaptation, adapt
from nncli.rewrite.quantizing.scheme import has_floats
from nncli.rewrite.search import level_support

FUNCTIONS = (extra.ATAN2, extra.COS, extra.CUMSUM, extra.ROUND, extra.SIGN)


def adapted_before(model: Model, level: int) -> Adaptation:
    def refusals(graph: Graph) -> list[str | None]:
        pairs = zip(graph.operations, level_support(level)(graph), strict=True)
        return [None if o.type in FUNCTIONS and has_floats(graph, o) else why for o, why in pairs]

    return adapt(model, refusals)


def adapted_after(model: Model, level: int) -> Model:
    if not any(o.type in FUNCTIONS for graph in model.graphs for o in graph.operations):
        return model
    return adapt(model, level_support(level), may_use_uint8=False).model
