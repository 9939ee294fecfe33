"""An operation's declaration as plain data, for people and programs to read."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from inspect import cleandoc, getdoc

from nncli.ops.arguments import Argument, Element, Float, Many, OneOf, Parameter, Tail
from nncli.ops.checks import describe_ranks
from nncli.ops.declaration import Op
from nncli.ops.signature import Form


@dataclass(frozen=True)
class ArgumentEntry:
    name: str
    type: str  # a type, a type variable, or "any"
    notes: list[str]


@dataclass(frozen=True)
class FormEntry:
    arguments: list[str]
    feature_level: int


@dataclass(frozen=True)
class TypesEntry:
    types: Mapping[str, str]  # of each type variable
    feature_level: int


@dataclass(frozen=True)
class OperationEntry:
    name: str
    code: int
    feature_level: int
    description: list[str]  # paragraphs
    synopsis: str
    inputs: list[ArgumentEntry]
    outputs: list[ArgumentEntry]
    forms: list[FormEntry]
    output_forms: list[FormEntry]
    types: list[TypesEntry]
    rules: list[str]


def entry(declaration: type[Op]) -> OperationEntry:
    signature = declaration.signature
    first_level = signature.rows[0].since
    inputs, outputs = _synopsis(declaration.inputs), _synopsis(declaration.outputs)
    rules = [rule.text for rule in declaration.all_rules] + _method_notes(declaration)
    return OperationEntry(
        declaration.name,
        declaration.code,
        first_level,
        [" ".join(part.split()) for part in (getdoc(declaration) or "").split("\n\n")],
        f"{declaration.name}({inputs}) -> {outputs}",
        _arguments(signature.forms, first_level),
        _arguments(signature.output_forms, first_level),
        [_form(form, first_level) for form in signature.forms],
        [_form(form, first_level) for form in signature.output_forms],
        [
            TypesEntry({name: str(type) for name, type in row.types.items()}, row.since)
            for row in signature.rows
        ],
        [rule for rule in dict.fromkeys(rules) if rule],
    )


def _synopsis(elements: Iterable[Element]) -> str:
    """`(a | b)` are alternatives, `[, a]` may be left off, and `a...` repeats."""
    written, closing = "", ""
    for element in elements:
        comma = ", " if written else ""
        if isinstance(element, Tail):
            written += f"[{comma}{_synopsis(element.arguments)}"
            closing += "]"
        elif isinstance(element, OneOf):
            written += f"{comma}({' | '.join(map(_synopsis, element.alternatives))})"
        else:
            written += comma + _name(element)
    return written + closing


def _name(argument: Argument) -> str:
    return f"{argument.name}..." if isinstance(argument, Many) else argument.name


def _level(form: Form, first_level: int) -> int:
    return max([first_level, *(tail.since for tail in form.tails)])


def _form(form: Form, first_level: int) -> FormEntry:
    return FormEntry(list(map(_name, form.arguments)), _level(form, first_level))


def _arguments(forms: Sequence[Form], first_level: int) -> list[ArgumentEntry]:
    """Lists the longest form's arguments in order, with those of other forms inserted."""
    ordered: list[Argument] = []
    for form in sorted(forms, key=lambda form: -len(form.arguments)):
        position = len(ordered)
        for argument in reversed(form.arguments):
            if argument in ordered:
                position = ordered.index(argument)
            else:
                ordered.insert(position, argument)

    entries = []
    for argument in ordered:
        since = min(_level(form, first_level) for form in forms if argument in form.arguments)
        notes = _notes(argument) + ([f"from level {since}"] if since > first_level else [])
        type = "any" if argument.type is None else str(argument.type)
        entries.append(ArgumentEntry(argument.name, type, notes))
    return entries


def _notes(argument: Argument) -> list[str]:
    notes = []
    if isinstance(argument, Many):
        notes.append(f"{argument.at_least} or more")
    if argument.rank is not None:
        notes.append(f"rank {describe_ranks(argument.rank)}")
    if isinstance(argument, Float) and argument.like:
        notes.append(f"FLOAT16 if {argument.like} is TENSOR_FLOAT16")
    if isinstance(argument, Parameter):
        if requirement := argument.requirement():
            notes.append(requirement)
        if argument.default is not None:
            notes.append(f"default {getattr(argument.default, 'name', argument.default)}")
    if argument.optional:
        notes.append("may be omitted")
    return notes


def _method_notes(declaration: type[Op]) -> list[str]:
    """The docstrings that say what else raises the feature level, and what fails on Android."""
    bases = [base for base in reversed(declaration.__mro__) if base is not Op]
    methods = (vars(base).get(name) for name in ("needs", "android_faults") for base in bases)
    return [" ".join(cleandoc(m.__doc__).split()) for m in methods if m and m.__doc__]
