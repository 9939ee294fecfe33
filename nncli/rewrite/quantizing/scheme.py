"""Which operations can be 8-bit, according to their declarations and the user's options."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cached_property

from nncli.errors import BadData, suggest
from nncli.model import FeatureLevel, Graph, Model, OperandType, Operation, Type, level_name
from nncli.ops import Op, Violation, bind, extra
from nncli.ops.arguments import F32, I32, Q8_CHANNEL, Q8_SIGNED, Argument, Sizes
from nncli.ops.common.weighted import Weighted
from nncli.rewrite.quantizing.tensors import operands_of

# What stands for a standard operation where extents are open. Each has an 8-bit form too.
FOR_OPEN_EXTENTS = (
    extra.BROADCAST,
    *map(extra.WIDENED.get, ("BATCH_MATMUL", "RESIZE_BILINEAR", "RESIZE_NEAREST_NEIGHBOR")),
)
CONVERSIONS = ("CAST", "DEQUANTIZE", "QUANTIZE")


@dataclass(frozen=True)
class Scheme:
    type: OperandType = Q8_SIGNED
    per_channel: bool = True
    feature_level: int = max(FeatureLevel)
    keep_float: Sequence[str] = ()  # operations' names or types, with * and ? as wildcards
    float_edges: bool = False  # the inputs and outputs stay as they are
    all_integers: bool = False  # nothing stays in float just because it loses less there
    source: Graph | None = None  # the graph as the user knows it, before any rewrite

    @cached_property
    def _source_types(self) -> Mapping[str, list[str]]:
        types: dict[str, list[str]] = defaultdict(list)
        for operation in self.source.operations if self.source else ():
            types[operation.name] += [operation.type_name] if operation.name else []
        return types

    def keeps_float(self, operation: Operation) -> bool:
        """An operation that a rewrite made goes by the type of the one that it stands for."""
        types = self._source_types.get(operation.name, [])
        if not types or operation.type_name in types:
            types = [operation.type_name]
        return any(_matches(pattern, operation.name, *types) for pattern in self.keep_float)

    def argument_type(self, op: Op, argument: Argument, given: Type) -> Type:
        """An argument's type in the quantized operation. One that is not generic stays."""
        if not isinstance(argument.type, str):
            return given
        if given is OperandType.FLOAT32:  # the value to pad with
            return OperandType.INT32
        if given is not F32:
            return given
        if isinstance(op, Weighted) and argument.name == "bias":
            return I32
        has_channels = argument.type == "W" and self.per_channel and op.filter.constant is not None
        return Q8_CHANNEL if has_channels else self.type

    def obstacle(self, graph: Graph, operation: Operation) -> str | None:
        """Why an operation on floats cannot be quantized; None if it can."""
        if self.keeps_float(operation):
            return "--keep-float names it"
        if not (isinstance(operation.type, str) or operation.type in FOR_OPEN_EXTENTS):
            return "it is not an NNAPI operation, so it has no 8-bit form"
        if operation.type in CONVERSIONS or graph.branches(operation):
            return f"{operation.type} is never quantized"
        op = bind(graph, operation)
        inputs = [self.argument_type(op, argument, operand.type) for argument, operand in op.given]
        results = zip(op.match.outputs, op.results, strict=True)
        outputs = [self.argument_type(op, argument, result.type) for argument, result in results]
        try:
            since = op.signature.match(tuple(inputs), tuple(outputs)).row.since
        except Violation:
            return f"NNAPI has no {op.name} of {self.type}"
        if since > self.feature_level:
            return f"{operation.type} for {self.type} needs {level_name(since)}"
        is_pending = any(not isinstance(op.signature.arguments[n], Sizes) for n in op.pending)
        if is_pending or (isinstance(op, Weighted) and op.bias.constant is None):
            return "its bias or a parameter is not a constant"
        return None


def _matches(pattern: str, *names: str) -> bool:
    return any(name == pattern or fnmatchcase(name, pattern) for name in names)


def has_floats(graph: Graph, operation: Operation) -> bool:
    return any(o.type is F32 for o in graph.select(operands_of(operation)))


def check_source(model: Model, scheme: Scheme) -> None:
    operations = model.main.operations
    if not any(o.type not in CONVERSIONS and has_floats(model.main, o) for o in operations):
        raise BadData(
            "the model computes nothing in float32, so there is nothing to quantize",
            "for uint8 from an int8 model, use `nncli adapt MODEL TARGET --feature-level 3`",
        )
    names = [name for o in operations for name in (o.name, o.type_name)]
    for pattern in scheme.keep_float:
        if not _matches(pattern, *names):
            fix = suggest(pattern, names) or "`nncli inspect MODEL --operations` lists them"
            raise BadData(f'no operation has the name or type "{pattern}"', fix)
