"""What the importers' extension operations compute, for rewrites that replace them."""

from importlib import import_module

from nncli.errors import needs_extra
from nncli.model import ExtensionCode, Graph, Operation
from nncli.rewrite.rule import DOES_NOT_FIT, Meaning

# By extension: the module with its `meaning_of`, and the extra that it needs.
_MODULES = {
    "ai.onnx": ("onnx.meanings", "onnx"),
    "org.tensorflow.lite": ("tflite.importer.meanings", "litert"),
}


def explain(graph: Graph, operation: Operation) -> Meaning | None:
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
