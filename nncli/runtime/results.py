"""A run's outputs, with what is needed to make sense of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from nncli.graph.description import TensorDescription, describe_tensor
from nncli.model import Array, ExtensionCode, Operand
from nncli.ops import Catalog
from nncli.runtime.execution.compilation import CompiledModel
from nncli.tensors import ScoredClass, real_values, top_classes


@dataclass(frozen=True)
class OutputResult:
    tensor: TensorDescription  # with the shape that the run gave
    stored: Array
    real: Array | None  # of a quantized tensor
    top: list[list[ScoredClass]] | None  # for each item of the batch


def results(
    compiled: CompiledModel,
    outputs: Mapping[str, Array],
    labels: Mapping[str, Sequence[str]],
    top: int,
) -> list[OutputResult]:
    """Describes each output. One that has `labels` also gets its `top` best classes."""
    graph = compiled.model.main
    return [
        OutputResult(
            replace(
                describe_tensor(operand, name),
                shape=array.shape,
                type=_type_name(operand, compiled.catalog),
            ),
            array,
            real_values(array, operand) if operand.quantized else None,
            top_classes(array, operand, labels[name], top) if name in labels else None,
        )
        for (name, array), operand in zip(outputs.items(), graph.select(graph.outputs), strict=True)
    ]


def _type_name(operand: Operand, catalog: Catalog) -> str:
    """The operand's type by name.

    A model stores only an extension type's code, so this looks it up.
    """
    if isinstance(operand.type, ExtensionCode) and operand.type in catalog.operand_types:
        return f"{operand.type.extension}:{catalog.operand_types[operand.type].name}"
    return str(operand.type)
