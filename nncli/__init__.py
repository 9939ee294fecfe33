"""Android's Neural Networks API on the desktop: validate, partition, compile and run models."""

import os
from importlib import import_module

from nncli.version import __version__ as __version__

# As it is imported, ONNX Runtime would store a device id and start reporting to its makers. This
# stands here so that it also comes before a plug-in's import, and so that workers inherit it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

TYPE_CHECKING = False  # importing typing would delay the command's handling of Ctrl-C
if TYPE_CHECKING:
    from typing import Any

    from nncli.convert import load as load
    from nncli.convert import save as save
    from nncli.errors import NnapiError as NnapiError
    from nncli.errors import NnapiWarning as NnapiWarning
    from nncli.errors import ResultCode as ResultCode
    from nncli.graph import Builder as Builder
    from nncli.model import Model as Model
    from nncli.model import OperandType as OperandType
    from nncli.model import tensor as tensor
    from nncli.rewrite.resizing import validate as validate
    from nncli.runtime import CompiledModel as CompiledModel
    from nncli.runtime import compile as compile
    from nncli.workflows.adapting import Adapted as Adapted
    from nncli.workflows.adapting import adapt as adapt
    from nncli.workflows.comparing import Agreement as Agreement
    from nncli.workflows.comparing import compare as compare
    from nncli.workflows.quantizing import Quantized as Quantized
    from nncli.workflows.quantizing import quantize as quantize

# Imported on first use, so that `nncli --help` does not wait for NumPy.
_HOMES = {
    "Adapted": "workflows.adapting",
    "Agreement": "workflows.comparing",
    "Builder": "graph",
    "CompiledModel": "runtime",
    "Model": "model",
    "NnapiError": "errors",
    "NnapiWarning": "errors",
    "OperandType": "model",
    "Quantized": "workflows.quantizing",
    "ResultCode": "errors",
    "adapt": "workflows.adapting",
    "compare": "workflows.comparing",
    "compile": "runtime",
    "load": "convert",
    "quantize": "workflows.quantizing",
    "save": "convert",
    "tensor": "model",
    "validate": "rewrite.resizing",
}
__all__ = list(_HOMES)


def __dir__() -> list[str]:
    return __all__


def __getattr__(name: str) -> "Any":
    if name not in _HOMES:
        raise AttributeError(f"module 'nncli' has no attribute {name!r}")
    return getattr(import_module(f"nncli.{_HOMES[name]}"), name)
