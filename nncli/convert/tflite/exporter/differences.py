"""Operations that TFLite can express, but for which LiteRT does not give NNAPI's result."""

from collections.abc import Collection, Iterator, Mapping

from nncli.model import Graph, Model, Operation
from nncli.ops import STANDARD, Op, Trait, Unknown, bind, has_trait
from nncli.ops.arguments import Q8_CHANNEL, Q8_SYMM
from nncli.ops.numerics.quantization import stored_range
from nncli.rewrite.weights import DYNAMIC_RANGE_LOST

SUM_STEPS = 2**15 - 2**8  # its vector kernels narrow to 16 bits, with the zero point, then clamp


def _wrapping_sum(op: Op) -> str | None:
    if not op.y.quantized:
        return None
    reach = sum(
        x.scale * max(abs(bound - x.zero_point) for bound in stored_range(x)) for x in (op.a, op.b)
    )
    steps = reach / op.y.scale
    if steps > SUM_STEPS:
        return f"a result can lie {steps:,.0f} steps from zero, and LiteRT wraps past {SUM_STEPS:,}"
    return None


def export_warnings(model: Model) -> Iterator[str]:
    """How LiteRT's results for the written file can differ by more than rounding."""
    by_cause: dict[str, list[str]] = {}
    for graph in model.graphs:
        for operation in graph.operations:
            if model.source.format == "tflite" and operation.source_node is not None:
                continue  # it goes back to the arithmetic that its file meant
            if cause := difference(graph, operation):
                by_cause.setdefault(operation.type_name, []).append(cause)
    for type, causes in by_cause.items():
        yield f"{len(causes):,} {type}: {causes[0]}"
    if model.relaxed:
        yield "the model is relaxed, which a TFLite file cannot say; an app allows float16 itself"


def weight_only_warnings(replaced: Mapping[Graph, Collection[int]]) -> Iterator[str]:
    """`replaced` has the operations that are written as their file's dynamic-range operators."""
    if any(
        number not in numbers and _widens_weights(graph, operation)
        for graph, numbers in replaced.items()
        for number, operation in enumerate(graph.operations)
    ):
        yield DYNAMIC_RANGE_LOST


def _widens_weights(graph: Graph, operation: Operation) -> bool:
    """Whether it is a DEQUANTIZE of weights that the import added, and the file did not have."""
    if operation.type != "DEQUANTIZE" or operation.source_outputs != (None,):
        return False
    return graph.operands[operation.inputs[0]].type in (Q8_SYMM, Q8_CHANNEL)


def difference(graph: Graph, operation: Operation) -> str | None:
    """Why LiteRT can be further than a step from NNAPI on this operation, if it can."""
    if has_trait(operation.type, Trait.RANDOM):
        return "LiteRT draws other samples from the same seeds, and new ones on every run"
    if operation.type == "QUANTIZED_16BIT_LSTM":
        return "LiteRT's 16-bit cell state differs from NNAPI's by several steps"
    if operation.is_declared and STANDARD.declaration(operation.type).name in ("ADD", "SUB"):
        try:
            return _wrapping_sum(bind(graph, operation))
        except Unknown as unknown:
            return str(unknown)
    return None
