"""What the importers' extension operations compute, for rewrites that replace them."""

from importlib import import_module
from typing import Any

from nncli.errors import needs_extra
from nncli.model import ExtensionCode, Graph, Operation
from nncli.ops import Op, bind
from nncli.ops.arguments import Parameter
from nncli.rewrite.rule import DOES_NOT_FIT, Meaning

# By extension: the module with its `meaning_of`, and the extra that it needs.
_MODULES = {
    "ai.onnx": ("onnx.meanings", "onnx"),
    "org.tensorflow.lite": ("tflite.importer.meanings", "litert"),
}
# What rewrites call the operations of nncli's own extension, and the parameters that they expect.
_EXTRA_AS: dict[str, tuple[str, dict[str, Any]]] = {
    "CAST_INT64": ("CAST", {}),
    "GELU": ("GELU", {"approximate": False}),
    "SELECT_V2": ("SELECT", {}),
}


def _meaning_of_extra(op: Op) -> Meaning | None:
    if op.pending or op.name == "FAIL":
        return None
    arguments = [argument for argument, _ in op.given]
    named = {a.name: getattr(op, a.name) for a in arguments if isinstance(a, Parameter)}
    type, parameters = _EXTRA_AS.get(op.name, (op.name, named))
    tensors = [position for position, a in enumerate(arguments) if not isinstance(a, Parameter)]
    return Meaning(type, tensors, parameters)


def explain(graph: Graph, operation: Operation) -> Meaning | None:
    if operation.is_imported_extension and operation.is_declared:
        return _meaning_of_extra(bind(graph, operation))
    if not isinstance(operation.type, ExtensionCode) or operation.type.extension not in _MODULES:
        return None
    name, extra = _MODULES[operation.type.extension]
    with needs_extra(extra, f"rewriting the operations of {operation.type.extension}"):
        module = import_module(f"nncli.convert.{name}")
    try:
        meaning: Meaning | None = module.meaning_of(graph, operation)
    except (*DOES_NOT_FIT, AttributeError, LookupError, TypeError, ValueError):
        return None  # its description is damaged, which its own device will report
    return meaning
