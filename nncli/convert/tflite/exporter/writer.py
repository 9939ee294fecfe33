"""Writing a model as a TFLite file, with what its source carried."""

from typing import BinaryIO

from nncli.convert.tflite.exporter import versions
from nncli.convert.tflite.exporter.differences import export_warnings, weight_only_warnings
from nncli.convert.tflite.exporter.marks import marks_of
from nncli.convert.tflite.exporter.translation import SIGNATURE, Translation, has_tensor_type
from nncli.convert.tflite.format import metadata
from nncli.convert.tflite.format.assembly import Assembly
from nncli.convert.tflite.format.schema import Table, generated, text
from nncli.errors import Problem, ProblemsFound, warn
from nncli.model import Model
from nncli.ops import extra
from nncli.rewrite.editing import with_main, with_shapes
from nncli.rewrite.resizing import at_default_size, is_dynamic, opened
from nncli.rewrite.sizing import with_sizes


def write(model: Model, file: BinaryIO) -> None:
    model, source = with_shapes(model), model.source
    warnings = list(export_warnings(model))
    translation = _most_general_translation(model, warnings)
    assembly = translation.assembly
    if source.format == "tflite":
        warnings += weight_only_warnings(translation.replaced)

    assembly.model.description = source.description or "nncli"
    _name_edges(assembly.model, model)
    _make_names_unique(assembly.model)
    versions.set_versions(assembly, marks_of(model))
    _add_metadata(assembly, model)
    assembly.write(file)
    is_described = model.metadata_entry(metadata.MODEL_METADATA) is not None
    if source.files or is_described:
        metadata.append_files(file, source.files)
    if is_described and source.interface != metadata.interface_of(model.main):
        warnings.append(
            f"{metadata.MODEL_METADATA} is kept, but it describes other inputs or outputs than "
            "the model now has; update it before a library relies on it"
        )
    for message in warnings:
        warn(message)


def _most_general_translation(model: Model, warnings: list[str]) -> Translation:
    """It keeps the dynamic extents if it can. What a user must know is added to `warnings`."""
    if is_dynamic(model.main):
        if translation := _dynamic_translation(model):
            return translation
        if not (model.source.sizes_folded and model.source.losses):  # or one of those says so
            warnings.append(
                "the inputs' resizable dimensions, such as a batch, are fixed at their default "
                "size, as some operations depend on it"
            )
    translation = _translation(_inferred(at_default_size(model)))
    if not translation.choose_default_sizes():
        warnings.append(
            "nncli found no default size that suits the model, "
            "so resize its inputs before allocating tensors"
        )
    return translation


def _inferred(model: Model) -> Model:
    """With the ranks and fixed extents that follow from its open ones."""
    is_open = any(None in (operand.shape or ()) for operand in model.inputs.values())
    if not is_open and all(each.type != extra.SHAPE for each in model.main.operations):
        return model
    return with_main(model, with_sizes(model.main, [None] * len(model.main.inputs)))


def _translation(model: Model) -> Translation:
    translation = Translation(model.main, keeps_rank0=True)
    problems = [
        model.problem_at(graph, index, "tflite_counterpart", reason)
        for graph in model.graphs
        for index, reason in translation.refusals.get(graph, {}).items()
    ]
    problems = problems or [
        Problem(f'input "{o.name}"', "tflite_counterpart", f"nncli cannot write {o.type} as TFLite")
        for o in model.inputs.values()
        if not has_tensor_type(o)
    ]
    if problems:
        may_help = model.main.has_open_inputs and translation.needs_sizes
        fix = "give the inputs' unknown extents with --input-shape" if may_help else ""
        raise ProblemsFound("these operations cannot be written as TFLite", fix, problems)
    return translation


def _dynamic_translation(model: Model) -> Translation | None:
    """The translation with dynamic extents, or None if some operation needs their sizes."""
    if (unsized := opened(model)) is None:
        return None
    try:
        translation = _translation(unsized)
    except ProblemsFound:
        return None
    translation.builders[0].set_default_sizes(model.main)
    return translation


def _name_edges(file: Table, model: Model) -> None:
    """Names the inputs and outputs, both as tensors and in the signature."""
    main, subgraph, source = model.main, file.subgraphs[0], model.source
    sides = []
    for names, indexes, tensors in (
        (main.input_names, main.inputs, subgraph.inputs),
        (main.output_names, main.outputs, subgraph.outputs),
    ):
        maps, keys = [], _Names()
        for name, operand, tensor in zip(names, main.select(indexes), tensors, strict=True):
            alias = operand.alias or name
            name, key = (alias, name) if source.named_by_signature else (name, alias)
            subgraph.tensors[tensor].name = name
            maps.append(generated.TensorMapT(keys.unique(key), tensor))
        sides.append(maps)
    file.signatureDefs = [generated.SignatureDefT(*sides, source.signature or SIGNATURE)]


def _make_names_unique(file: Table) -> None:
    """Renames repeated tensor names.

    An input or output keeps its name, or else the last to have it: `compare` takes that one too.
    """
    main, names = file.subgraphs[0], _Names()
    edges = [main.tensors[index] for index in (*main.inputs, *main.outputs)]
    named = (table for subgraph in file.subgraphs for table in subgraph.tensors[::-1] if table.name)
    others = (table for subgraph in file.subgraphs for table in subgraph.tensors)
    for table in dict.fromkeys([*edges, *named, *others]):
        name = table.name if isinstance(table.name, str) else text(table.name)
        table.name = names.unique(name or "tensor")


class _Names:
    def __init__(self) -> None:
        self._last_suffix: dict[str, int] = {}  # of each name that is taken

    def unique(self, wanted: str) -> str:
        name = wanted
        while name in self._last_suffix:
            self._last_suffix[wanted] += 1
            name = f"{wanted}_{self._last_suffix[wanted]}"
        self._last_suffix[name] = 0
        return name


def _add_metadata(assembly: Assembly, model: Model) -> None:
    for entry in model.source.metadata:
        content = entry.content
        if entry.name == metadata.MIN_RUNTIME_VERSION:
            content = versions.min_runtime_version(content, assembly.model.operatorCodes)
        assembly.add_metadata(entry.name, content)
