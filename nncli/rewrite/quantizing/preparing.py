"""Rewriting a float model into the operations whose 8-bit forms exist and lose least."""

from functools import cache

from nncli.model import Graph, Model, Operation
from nncli.ops import bind
from nncli.ops.arguments import F32
from nncli.rewrite.editing import map_graphs, with_main, with_shapes
from nncli.rewrite.folding import fold
from nncli.rewrite.fusing import fuse_activations
from nncli.rewrite.quantizing.normalizing import normalizations
from nncli.rewrite.quantizing.scheme import Scheme
from nncli.rewrite.rules import averages, elementwise, linear
from nncli.rewrite.search import apply

MOST_AVERAGING_TAPS = 100  # a convolution that stands for a larger pool would add too many weights


def prepare(model: Model, scheme: Scheme) -> Model:
    """The result is still in float, and computes the same."""

    @cache
    def normalizing(graph: Graph) -> set[int]:
        numbers = () if scheme.all_integers else normalizations(graph)
        return {graph.operations[number].outputs[0] for number in numbers}

    def is_candidate(graph: Graph, operation: Operation) -> bool:
        result = operation.outputs[0]
        stays_float = scheme.keeps_float(operation) or result in normalizing(graph)
        return graph.operands[result].type is F32 and not stays_float

    def has_no_8_bit_form(graph: Graph, operation: Operation) -> bool:
        return is_candidate(graph, operation) and scheme.obstacle(graph, operation) is not None

    def is_small_global_pool(graph: Graph, operation: Operation) -> bool:
        op = bind(graph, operation)
        is_small = not op.pending and op.filter_h * op.filter_w <= MOST_AVERAGING_TAPS
        return is_candidate(graph, operation) and is_small and (op.y.shape or ())[1:3] == (1, 1)

    def needs_channel_scales(graph: Graph, operation: Operation) -> bool:
        is_constant = bind(graph, operation).filter.constant is not None
        return scheme.per_channel and is_constant and is_candidate(graph, operation)

    model = map_graphs(with_shapes(model), lambda graph: fold(graph, [], expand=True))
    model = with_main(model, fuse_activations(model.main, lambda o: not scheme.keeps_float(o)))
    for rule, where in (
        (elementwise.division_as_product, has_no_8_bit_form),
        (elementwise.negation_as_product, has_no_8_bit_form),
        (elementwise.hard_swish_in_floats, has_no_8_bit_form),
        (linear.matmul_as_dense, has_no_8_bit_form),
        (averages.mean_as_pool, is_candidate),  # a quantized MEAN rounds toward zero
        (averages.average_as_depthwise, is_small_global_pool),  # a pool cannot refine its scale
        (linear.dense_as_convolution, needs_channel_scales),  # only convolutions have those
    ):
        model = apply(model, rule, where)
    return with_shapes(map_graphs(model, lambda graph: fold(graph, [])))
