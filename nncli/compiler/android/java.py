"""The source of an archive's Java class."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from math import prod
from string import Template

from nncli.answers.detections import declared_detector
from nncli.compiler.android.names import LONGEST_NAME, capitalized, identifiers, texts
from nncli.compiler.image import WORD_BYTES
from nncli.compiler.ir.views import View
from nncli.compiler.standalone.objects import Interface
from nncli.errors import BadData, shortened
from nncli.model import Model, Operand
from nncli.model.extents import highest, stage_of
from nncli.ops import STANDARD
from nncli.tensors.described import TensorMetadata
from nncli.tensors.labels import LabelFile
from nncli.tensors.metadata import read_metadata
from nncli.version import __version__

MOST_PARAMETERS = 254
MOST_BUFFER_BYTES = 2**31 - 16
DETECTOR_ROLES = "boxes", "classes", "scores", "count"
INTEGERS = {1: "byte", 2: "short", 4: "int", 8: "long"}


@dataclass(frozen=True)
class JavaClass:
    source: str
    signatures: Sequence[str]
    """Of the methods that depend on the model."""
    tensors: Mapping[str, str]
    """The inputs' and outputs' names in the model, by those in Java."""


@dataclass(frozen=True)
class _Tensor:
    number: int
    """The outputs follow the inputs."""
    identifier: str
    name: str
    operand: Operand
    view: View
    labels: Sequence[str]

    @property
    def element(self) -> str:
        dtype = STANDARD.dtype(self.operand)
        return "float" if dtype.name == "float32" else INTEGERS[dtype.itemsize]

    @property
    def array(self) -> str:
        return f"{self.element}[] {self.identifier}"

    @property
    def buffer(self) -> str:
        return f"{self.element.title()}Buffer {self.identifier}"

    @property
    def typed_view(self) -> str:
        return "" if self.element == "byte" else f".as{self.element.title()}Buffer()"

    def description(self) -> str:
        operand, dtype = self.operand, STANDARD.dtype(self.operand)
        shape, channels = list(map(highest, self.view.shape)), operand.channels
        if prod(shape) * dtype.itemsize > MOST_BUFFER_BYTES:
            raise BadData(f'"{shortened(self.name)}" is too large for a Java buffer')
        has_scale = operand.quantized and not channels
        arguments = (
            f'{texts([self.name])}.get(0), "{dtype.name}", {dtype.itemsize}',
            f"new int[] {{{_listed(shape)}}}, {str(stage_of(*self.view.shape) > 0).lower()}",
            f"{operand.scale:.8e}f, {operand.zero_point}" if has_scale else "0, 0",
            channels.axis if channels else -1,
            f"new float[] {{{_listed(f'{s:.8e}f' for s in channels.scales) if channels else ''}}}",
            texts(self.labels),
        )
        return f"    new Tensor({_listed(arguments)}),"


def class_name(name: str) -> str:
    """It must not hide a name that its own code uses."""
    code = re.sub(r'/\*.*?\*/|//[^\n]*|"[^"]*"|\$\w+', "", _template("Model").template, flags=re.S)
    if not re.fullmatch(rf"[A-Za-z]\w{{,{LONGEST_NAME}}}", name, re.ASCII):
        raise BadData(
            f'"{shortened(name)}" cannot name a Java class',
            "use a short name of letters, digits and underscores, with a letter first",
        )
    if (chosen := capitalized(name)) in {"Outputs", *re.findall(r"\w+", code)}:
        raise BadData(f"the Java class cannot be called {chosen}", "choose another --name")
    return chosen


def java_class(
    model: Model, interface: Interface, package: str, name: str, labels: LabelFile | None
) -> JavaClass:
    program, (inputs, outputs) = interface.program, _tensors(model, interface, labels)
    tensors = [*inputs, *outputs]
    if len(tensors) > MOST_PARAMETERS:
        raise BadData(
            f"the model has {len(tensors):,} inputs and outputs, "
            f"but a Java method takes at most {MOST_PARAMETERS}",
            "write a C library, with --target aarch64-android",
        )
    optional, results = list[str](), _listed(f"{y.element}s({y.number})" for y in outputs)
    result = f"{outputs[0].element}[]" if len(outputs) == 1 else "Outputs"
    arrays, buffers = _listed(x.array for x in inputs), _listed(each.buffer for each in tensors)
    signatures = [f"{result} run({arrays})", f"void run({buffers})"]
    if len(outputs) > 1:
        optional.append(_outputs_class(outputs))
        results = f"new Outputs({results})"
        signatures.append(f"Outputs has {_listed(y.array for y in outputs)}")
    if interface.has_state:
        optional.append(_filled("reset"))
        signatures.append("void reset()")
    if program.given:
        extents = identifiers([str(each) for each in program.given], "extent")
        parameters = _listed(f"int {each}" for each in extents)
        optional.append(_filled("resize", parameters=parameters, names=_listed(extents)))
        signatures.append(f"void resize({parameters})")
    if program.is_open:
        optional.append(_filled("shapes"))
    for element, view in {y.element: y.typed_view for y in outputs}.items():
        optional.append(_filled("result", element=element, view=view))
    arguments = max(len(tensors), len(program.given), *(each.view.rank for each in tensors))
    source = _filled(
        "Model",
        version=__version__,
        package=package,
        name=name,
        Model=class_name(name),
        tensors="\n".join(each.description() for each in tensors),
        input_count=len(inputs),
        labels=next((f"TENSORS[{y.number}].labels" for y in outputs if y.labels), texts([])),
        word_bytes=WORD_BYTES * (1 + arguments),
        Result=result,
        arrays=arrays,
        copy_in="\n".join(
            f"    copy({x.number}, {x.identifier}.length){x.typed_view}.put({x.identifier});"
            for x in inputs
        ),
        copy_out=results,
        buffers=buffers,
        buffer_names=_listed(each.identifier for each in tensors),
        optional="".join(optional),
        current_shape="shape(number)" if program.is_open else "TENSORS[number].shape",
    )
    return JavaClass(source, signatures, {each.identifier: each.name for each in tensors})


def _tensors(
    model: Model, interface: Interface, labels: LabelFile | None
) -> tuple[list[_Tensor], list[_Tensor]]:
    """In Java, a tensor goes by its role, where that is known."""
    metadata, program, found = read_metadata(model), interface.program, list[_Tensor]()
    results = dict(metadata.outputs)
    if detector := declared_detector(model.main, results):
        for name, role in zip(detector.names, DETECTOR_ROLES, strict=False):
            results[name] = results.get(name, TensorMetadata())._replace(role=role)
    if labels:  # they name a detector's classes, or else the first output's last axis
        name = detector.names[1] if detector else next(iter(interface.outputs))
        classes = None if detector else highest(program.outputs[0].shape[-1])
        named = tuple(labels.for_classes(classes))
        results[name] = results.get(name, TensorMetadata())._replace(labels=named)

    def add(
        stem: str,
        operands: Mapping[str, Operand],
        views: Sequence[View],
        described: Mapping[str, TensorMetadata],
    ) -> list[_Tensor]:
        facts = [described.get(name, TensorMetadata()) for name in operands]
        roles = [each.role or name for name, each in zip(operands, facts, strict=True)]
        names = identifiers(roles, stem, [each.identifier for each in found])
        first = len(found)
        for n, (name, operand) in enumerate(operands.items()):
            found.append(_Tensor(first + n, names[n], name, operand, views[n], facts[n].labels))
        return found[first:]

    inputs = add("input", interface.inputs, program.inputs, metadata.inputs)
    return inputs, add("output", interface.outputs, program.outputs, results)


def _outputs_class(outputs: Sequence[_Tensor]) -> str:
    return _filled(
        "outputs",
        fields="\n".join(f"    public final {y.array};" for y in outputs),
        parameters=_listed(y.array for y in outputs),
        assignments="\n".join(f"      this.{y.identifier} = {y.identifier};" for y in outputs),
    )


def _listed(items: Iterable[object]) -> str:
    return ", ".join(map(str, items))


def _filled(part: str, **fields: object) -> str:
    return _template(part).substitute(fields)


def _template(part: str) -> Template:
    return Template(files(__package__).joinpath("templates", f"{part}.java").read_text("utf-8"))
