"""A graph as TFLite's tables, with the reason for each operation that has none."""

from dataclasses import dataclass, field, replace

from nncli.convert.importing import Inexpressible, as_result, require
from nncli.convert.tflite.exporter.aliasing import protect_shared_tensors
from nncli.convert.tflite.exporter.emitter import Emitter
from nncli.convert.tflite.exporter.hybrids import StoredWeights, hybrids_in, idle_dequantizations
from nncli.convert.tflite.exporter.lowerings import EXPORTS
from nncli.convert.tflite.exporter.originals import matches_in, replaced_operations, write_original
from nncli.convert.tflite.exporter.requantizing import join_sign_changes
from nncli.convert.tflite.exporter.subgraph import SubgraphBuilder
from nncli.convert.tflite.format import ordering
from nncli.convert.tflite.format.assembly import Assembly, Copier
from nncli.convert.tflite.format.metadata import CONTROL_DEPENDENCIES
from nncli.convert.tflite.format.parsing import parse
from nncli.convert.tflite.format.schema import EXTENSION, TYPE_NAMES, generated
from nncli.errors import BadData
from nncli.model import TENSOR_INT64, ExtensionCode, Graph, Lifetime, Operand, Operation, known_dims
from nncli.ops import STANDARD, Op, Unknown, Violation, extra
from nncli.rewrite.dynamic_range import without_quantized_inputs
from nncli.rewrite.fitting import Fitter
from nncli.rewrite.rule import NeedsSizes, Rule, Subject, replacement
from nncli.rewrite.rules import low_bit
from nncli.rewrite.sizing import related

SIGNATURE = "serving_default"
# TFLite has nothing like these, so each is written as what a rule makes of it.
SPELLED_OUT: dict[str | ExtensionCode, Rule] = {
    extra.DEQUANTIZE_BLOCKS: low_bit.blocks_as_arithmetic,
    extra.FAKE_QUANTIZE: low_bit.fake_quantize_as_arithmetic,
}


@dataclass
class Translation:
    """A valid graph as a TFLite model, which is complete if there are no refusals."""

    main: Graph
    keeps_rank0: bool = False  # at the edges; otherwise they have NNAPI's shape, [1]
    # Whether every imported operator is written as its file had it, or only dynamic-range ones.
    keeps_originals: bool = False
    replaced: dict[Graph, set[int]] = field(default_factory=dict)  # operations, by such operators
    assembly: Assembly = field(default_factory=Assembly)
    needs_sizes: bool = field(default=False, init=False)  # an open extent caused a refusal
    refusals: dict[Graph, dict[int, str]] = field(default_factory=dict)  # by operation
    builders: list[SubgraphBuilder] = field(default_factory=list)  # the main graph's first
    _numbers: dict[tuple[Graph, int], int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self._subgraph(self.main, 0)
        model = self.assembly.model
        inputs = map(generated.TensorMapT, self.main.input_names, model.subgraphs[0].inputs)
        outputs = map(generated.TensorMapT, self.main.output_names, model.subgraphs[0].outputs)
        model.signatureDefs = [generated.SignatureDefT(list(inputs), list(outputs), SIGNATURE)]
        # These go by the operators' numbers, so none may be added or removed from here on.
        if dependencies := ordering.control_dependencies(model.subgraphs):
            self.assembly.add_metadata(CONTROL_DEPENDENCIES, dependencies)

    def choose_default_sizes(self) -> bool:
        """Gives open extents small sizes at which the graph is valid. False if it finds none."""
        shapes = [operand.shape for operand in self.main.select(self.main.inputs)]
        if None in shapes or all(map(known_dims, filter(None, shapes))):
            return True
        if fitted := Fitter(self.main).smallest():
            self.builders[0].set_default_sizes(related(self.main, fitted).graph)
        return bool(fitted)

    def _subgraph(self, graph: Graph, unchanged: int) -> int:
        if (graph, unchanged) in self._numbers:
            return self._numbers[graph, unchanged]
        written, unneeded = without_quantized_inputs(graph)
        builder = SubgraphBuilder(self.assembly, written)
        self._numbers[graph, unchanged] = builder.number
        self.builders.append(builder)
        as_source = self.keeps_rank0 and graph is self.main

        def edges(indexes: tuple[int, ...]) -> list[int]:
            return [builder.tensor_of(index, as_source=as_source).index for index in indexes]

        inputs = builder.subgraph.inputs = edges(graph.inputs)
        matches = matches_in(written, only_dynamic_range=not self.keeps_originals)
        hybrids = hybrids_in(written)
        idle = idle_dequantizations(written, hybrids)
        self.replaced[graph] = replaced_operations(written, matches) | idle | unneeded
        for index, operation in enumerate(written.operations):
            try:
                if index not in self.replaced[graph]:
                    self._operation(builder, operation, hybrids.get(index, {}))
                if index in matches:
                    write_original(builder, matches[index])
            except (BadData, Inexpressible, Unknown, Violation) as refusal:
                self.refusals.setdefault(graph, {})[index] = str(refusal)
                self.needs_sizes |= isinstance(refusal, NeedsSizes | Unknown)
        builder.subgraph.outputs = edges(graph.outputs) + inputs[len(inputs) - unchanged :]
        if not self.keeps_originals:
            protect_shared_tensors(self.assembly, builder.subgraph)
            join_sign_changes(self.assembly.model, builder.subgraph)
        return builder.number

    def _operation(
        self, builder: SubgraphBuilder, operation: Operation, weights: StoredWeights
    ) -> None:
        type = operation.type
        if type in SPELLED_OUT:
            self._spell_out(builder, operation)
            return
        export = EXPORTS.get(STANDARD.declaration(type).name) if operation.is_declared else None
        is_carried = isinstance(type, ExtensionCode) and type.extension == EXTENSION.name
        if not (export or is_carried):
            cause = f", and it has no other form: {operation.reason}" if operation.reason else ""
            raise Inexpressible(f"nncli cannot write {operation.type_name} as TFLite{cause}")
        for operand in builder.graph.select(operation.inputs + operation.outputs):
            require(has_tensor_type(operand), f"nncli cannot write {operand.type} as TFLite")
        if export:
            op = _bind(builder.graph, operation)
            Emitter(builder, operation, op, self._subgraph, weights).write(export)
        else:
            _splice(builder, operation)

    def _spell_out(self, builder: SubgraphBuilder, operation: Operation) -> None:
        rule = replace(SPELLED_OUT[operation.type], may_exceed=("type", "rank"))
        made = replacement(Subject(builder.graph, operation), rule)
        inner = SubgraphBuilder(self.assembly, made.fragment, builder.number)
        for own, outer in zip(made.fragment.inputs, made.inputs, strict=True):
            inner.share(own, builder.tensor_of(outer))
        for each in made.fragment.operations:
            self._operation(inner, each, {})
        for own, outer in zip(made.fragment.outputs, operation.outputs, strict=True):
            builder.bind(outer, inner.tensor_of(own))


def _bind(graph: Graph, operation: Operation) -> Op:
    """TFLite cannot omit an input at run time, so one with a known shape counts as given."""
    inputs = [
        as_result(operand)
        if operand.lifetime is Lifetime.SUBGRAPH_INPUT and operand.dims
        else operand
        for operand in graph.select(operation.inputs)
    ]
    return STANDARD.declaration(operation.type)(
        inputs, graph.select(operation.outputs), operation.inputs
    )


def has_tensor_type(operand: Operand) -> bool:
    type = operand.type
    if not isinstance(type, ExtensionCode) or type == TENSOR_INT64:
        return True
    return type.extension == EXTENSION.name and type.code in TYPE_NAMES


def _splice(builder: SubgraphBuilder, operation: Operation) -> None:
    """Puts back the operator that an extension operation carries."""
    graph = builder.graph
    content = graph.operands[operation.inputs[0]].data if operation.inputs else None
    if content is None:
        raise Inexpressible("its first input does not hold a TFLite operator")
    model = parse(content)
    fragment = model.subgraphs[0]
    require(
        (len(fragment.inputs) + 1, len(fragment.outputs))
        == (len(operation.inputs), len(operation.outputs)),
        "its operands are not those of the TFLite operator that it holds",
    )
    copier = Copier(builder.assembly, model, fragment, builder.subgraph)
    operands = operation.inputs[1:] + operation.outputs
    for index, tensor in zip(operands, fragment.inputs + fragment.outputs, strict=True):
        operand = graph.operands[index]
        ref = builder.tensor_of(index, as_source=True)
        if isinstance(operand.type, ExtensionCode):  # only the fragment knows its quantization
            builder.table(ref).quantization = fragment.tensors[tensor].quantization
        copier.bound[tensor] = ref.index
    for operator in fragment.operators:
        copier.operator(operator)
