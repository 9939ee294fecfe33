"""Rewriting a model until the delegate takes all of the file that it is written as."""

import io
import warnings
from dataclasses import replace

from nncli.convert.importing import as_result
from nncli.convert.options import ImportOptions
from nncli.convert.tflite.exporter import versions, writer
from nncli.convert.tflite.exporter.marks import Marks, with_marks
from nncli.convert.tflite.importer.reader import Reader
from nncli.errors import Disconnected, NnapiError, NnapiWarning, NodeProblem, Problem
from nncli.graph import Extractor
from nncli.model import FeatureLevel, Graph, Model, OperandType, Operation, constant
from nncli.ops import bind
from nncli.ops.numerics.activation import Activation
from nncli.rewrite.adapting import Adaptation, adapt
from nncli.rewrite.editing import Editor, derived, map_graphs, with_main, with_shapes
from nncli.rewrite.rule import Change, Fidelity
from nncli.workflows.adapting.support import has_channel_scales
from nncli.workflows.delegate.nodes import Finding, Node, Tensor
from nncli.workflows.delegate.prediction import Phone, Prediction, predict
from nncli.workflows.delegate.rules import RULES
from nncli.workflows.delegate.view import VARIABLES

WEIGHT_ONLY = Change("dynamic-range layers as layers of floats", Fidelity.IDENTICAL)
APART = "an activation as its own operation"


def adapt_for_delegate(model: Model, phone: Phone, approximate: bool) -> Adaptation:
    def refusal(graph: Graph) -> str | None:
        try:
            alone = _weight_only(_with_plain_edges(Model(graph, relaxed=model.relaxed)))
            problems = problems_of(predict(_written(alone), phone))
        except Disconnected:
            raise
        except NnapiError as error:
            return error.message
        return problems[0].message if problems else None

    def refusals(graph: Graph) -> list[str | None]:
        """Each operation is written alone, as an operator does not tell what it was written for."""
        whole, numbers, extractor = refusal(graph), range(len(graph.operations)), Extractor(graph)
        if whole is None or len(numbers) == 1:
            return [whole for _ in numbers]
        return [refusal(extractor.extract([number]).graph) for number in numbers]

    def left_in(adapted: Model) -> tuple[Problem, ...]:
        return problems_of(_kept_from_harm(adapted, phone)[1])

    # Below level 4 the delegate itself turns int8 into uint8.
    may_use_uint8 = phone.feature_level >= FeatureLevel.FL4 and (
        approximate or not has_channel_scales(model)
    )
    model, apart = _with_activations_apart(with_shapes(model))
    best = adapt(model, refusals, approximate, left_in, may_use_uint8)
    best = replace(best, changes=apart + best.changes)
    for simplify, changes in ((_weight_only, (WEIGHT_ONLY,)), (_with_plain_edges, ())):
        if best.left and len(left := left_in(simpler := simplify(best.model))) < len(best.left):
            best = replace(best, model=simpler, changes=best.changes + changes, left=left)
    marks, _ = _kept_from_harm(best.model, phone)
    return replace(best, model=with_marks(best.model, marks))


def ends_before_failure(model: Model, phone: Phone) -> list[str]:
    """The outputs that the model would have without a node that fails, and what depends on that."""
    _, prediction = _kept_from_harm(model, phone)
    if prediction.failure is None or prediction.failure.node.subgraph:
        return []
    lost, ends = {prediction.failure.node}, list(model.outputs)
    written: dict[Tensor | None, Node] = {}
    for node in (each for each in prediction.left if not each.subgraph):
        writers = {x.name: written[x] for x in node.inputs if x and x in written}
        if node in lost or not lost.isdisjoint(writers.values()):
            lost.add(node)
            ends += (name for name, writer in writers.items() if writer not in lost)
            ends = [name for name in ends if name not in (y.name for y in node.outputs)]
        written |= dict.fromkeys(node.outputs, node)
    return list(dict.fromkeys(ends))


def _written(model: Model) -> Reader:
    """Without the marks that it may have for another phone."""
    with warnings.catch_warnings(action="ignore", category=NnapiWarning):
        writer.write(with_marks(model, {}), file := io.BytesIO())
    return Reader(file.getbuffer().toreadonly(), ImportOptions(one_size=True))


def _with_activations_apart(model: Model) -> tuple[Model, tuple[Change, ...]]:
    """The delegates in many apps are too old to take a TRANSPOSE_CONV with an activation."""
    changes = []

    def split(graph: Graph) -> Graph:
        editor = Editor(graph)
        for operation in editor:
            op = bind(graph, operation) if operation.type == "TRANSPOSE_CONV_2D" else None
            if op is None or "activation" in op.pending or op.activation is Activation.NONE:
                editor.keep(operation)
                continue
            # Both results have one quantization, so the second operation only clamps.
            sums = editor.add_operand(as_result(op.y.operand, ""))
            none = editor.add_operand(constant(int(Activation.NONE), OperandType.INT32))
            inputs = (none if a.name == "activation" else i for a, i in op.input_indexes)
            editor.keep(derived(operation, Operation(operation.type, tuple(inputs), (sums,))))
            editor.keep(
                derived(operation, Operation(op.activation.name, (sums,), operation.outputs))
            )
            changes.append(Change(APART, Fidelity.IDENTICAL, operation.type_name, operation.name))
        return editor.finish(prune=False)

    changed = map_graphs(model, split)
    return changed if changes else model, tuple(changes)


def _weight_only(model: Model) -> Model:
    """Without the source's dynamic-range operators, whose versions the delegate does not take."""

    def plain(graph: Graph) -> Graph:
        return replace(graph, operations=tuple(replace(o, original=None) for o in graph.operations))

    return map_graphs(model, plain)


def _with_plain_edges(model: Model) -> Model:
    """The delegate fails on most scalar inputs, and on some operators of resizable tensors."""
    graph = model.main
    carried = {i for o in graph.operations if not o.is_declared for i in o.inputs + o.outputs}
    operands = tuple(
        replace(operand, rank0=operand.rank0 and index in carried, dynamic_axes=())
        for index, operand in enumerate(graph.operands)
    )
    return with_main(model, replace(graph, operands=operands))


def _kept_from_harm(model: Model, phone: Phone) -> tuple[Marks, Prediction]:
    """Hides from the delegate the nodes that it would fail on, or get wrong.

    Such a node is marked with a later version than the delegate knows. TFLite's own kernel is the
    same for every version.
    """
    reader, marks, causes = _written(model), dict[tuple[str, str], int](), {}
    while True:
        prediction, count = predict(reader, phone, marks), len(marks)
        for node, cause in [prediction.failure] if prediction.failure else prediction.distortions:
            version = RULES[node.builtin].version + 1 if node.builtin in RULES else 0
            if node.version < version and versions.is_released(node.builtin, version):
                marks[node.builtin, node.name] = version
                causes[node.builtin, node.name] = cause
        if len(marks) == count:
            break
    if prediction.failure:
        return {}, prediction
    for node in prediction.left:
        if (node.builtin, node.name) in causes:
            cause = causes[node.builtin, node.name]
            prediction.left[node] = f"it is kept from the delegate, where {cause}"
    return marks, prediction


def problems_of(prediction: Prediction) -> tuple[Problem, ...]:
    """The nodes of the main graph that the delegate leaves, and any that it gets wrong."""
    left = (
        Finding(node, reason)
        for node, reason in prediction.left.items()
        if not (node.subgraph or node.widens_weights or node.builtin in VARIABLES)
    )
    wrong = (
        Finding(node, f"the delegate takes it, but {how}") for node, how in prediction.distortions
    )
    culprit = prediction.failure and prediction.failure.node
    return tuple(
        NodeProblem(str(node), "supported", reason, subgraph=node.subgraph, operation=node.number)
        for node, reason in sorted([*left, *wrong], key=lambda finding: finding.node is not culprit)
    )
