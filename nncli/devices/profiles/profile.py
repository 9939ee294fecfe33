"""What a profile says, and reading it from TOML."""

import math
import sys
import tomllib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from dataclasses import fields as fields_of
from pathlib import Path
from typing import Any

from nncli.container.records import Fields, Record, items_of, require_kind, within
from nncli.devices.discovery import installed_extension, sources
from nncli.devices.driver import Cost, DeviceInfo, DeviceType, Performance
from nncli.devices.profiles.restrictions import Option, Restrictions, options_of
from nncli.errors import BadData, either, suggest
from nncli.files import PathLike, reading
from nncli.model import FeatureLevel, OperandType, Type
from nncli.ops import Op, standard_operations

# Cheaper than any built-in device, so that a profile gets all that it accepts.
DEFAULT_COST = Cost(0.05, 0.05)
EVERY_OPERATION = "all"

PROFILE = Record(
    {"feature_level": int},
    name=str,
    description=str,
    type=str,
    version=str,
    relaxed_as_float16=bool,
    extensions=list,
    origin=dict,
    operations=dict,
    limits=dict,
    cost=dict,
)
_BY_KIND: dict[object, object] = {int | None: (int, float), bool: bool}
LIMITS = {
    each.name: _BY_KIND[each.type] for each in fields_of(Restrictions) if each.type in _BY_KIND
}
COST = Record({}, time=(float, int), power=(float, int))


@dataclass(frozen=True)
class Profile:
    info: DeviceInfo
    operations: Mapping[OperandType, Collection[str]] | None = None  # None: all, in every type
    limits: Restrictions = field(default_factory=Restrictions)
    limits_by_operation: Mapping[str, Restrictions] = field(default_factory=dict)
    relaxed_as_float16: bool = False


def parse_profile(text: str, path: PathLike) -> Profile:
    with reading(path):
        try:
            fields = PROFILE.check(tomllib.loads(text))
        except ValueError as error:
            raise BadData(f"not valid TOML: {error}") from error
        except RecursionError as error:
            raise BadData("the TOML is nested too deeply") from error
        info = _info(fields, Path(path).stem)
        items_of("[origin]", list(fields.get("origin", {}).values()), str)
        with within("[operations]"):
            operations = _operations(fields["operations"]) if "operations" in fields else None
        standard = standard_operations()
        general, by_operation = _split("limits", fields.get("limits", {}), standard)
        with within("[limits]"):
            limits = _limits(general, Restrictions())
        own = {}
        for name, table in by_operation.items():
            with within(f"[limits.{name}]"):
                own[name] = _limits(table, limits, standard[name])
        return Profile(info, operations, limits, own, fields.get("relaxed_as_float16", False))


def _info(fields: Fields, default_name: str) -> DeviceInfo:
    name, level = fields.get("name", default_name), fields["feature_level"]
    if not name.strip() or any(source.name == name for source in sources()):
        raise BadData(f'the name "{name}" is empty or another device\'s', "set name to another")
    if level not in list(FeatureLevel):
        raise BadData(
            f"feature_level is {level}, but must be from 1 to 8",
            FeatureLevel.hint_for(level),
        )
    types = [type.value for type in DeviceType]
    extensions = dict.fromkeys(items_of("extensions", fields.get("extensions", []), str))
    return DeviceInfo(
        name,
        DeviceType(_known("device type", fields.get("type", "accelerator"), types)),
        fields.get("version", ""),
        FeatureLevel(level),
        tuple(map(installed_extension, extensions)),
        _performance(fields.get("cost", {})),
        exact=True,
        description=fields.get("description", "a profile"),
    )


def _known(what: str, name: str, known: Collection[str]) -> str:
    if name not in known:
        fix = f"use {either(known)}" if len(known) < 5 else suggest(name, known)
        raise BadData(f'there is no {what} "{name:.60}"', fix)
    return name


def _operations(table: Fields) -> dict[OperandType, Collection[str]]:
    standard = standard_operations()
    operations: dict[OperandType, Collection[str]] = {}
    for key, listed in table.items():
        if key in standard:
            raise BadData(
                f"{key} is an operation, but the keys are types",
                f'write, for example, TENSOR_FLOAT32 = ["{key}"]',
            )
        type = OperandType[_known("operand type", key, OperandType.__members__)]
        if not type.is_tensor:
            raise BadData(
                f"{type} is a scalar type", suggest(f"TENSOR_{type}", OperandType.__members__)
            )
        if listed == EVERY_OPERATION:
            operations[type] = standard.keys()
        elif isinstance(listed, list):
            with within(key):
                names = items_of("it", listed, str)
                operations[type] = {_known("operation", name, standard) for name in names}
        else:
            raise BadData(f'{key} must be an array of operations, or "{EVERY_OPERATION}"')
    return operations


def _split(section: str, table: Fields, known: Collection[str]) -> tuple[Fields, dict[str, Fields]]:
    """A table's own keys, and its subtables, which override them."""
    with within(f"[{section}]"):
        subtables = {
            _known("table", key, known): value
            for key, value in table.items()
            if isinstance(value, dict)
        }
    return {key: value for key, value in table.items() if key not in subtables}, subtables


def _limits(table: Fields, inherited: Restrictions, own: type[Op] | None = None) -> Restrictions:
    known = _options([own] if own else standard_operations().values())
    kinds = LIMITS | dict.fromkeys([*known, *(["refused_types"] if own else [])], list)
    changes: Fields = {"options": dict(inherited.options)}
    for key, value in Record({}, **kinds).check(table).items():
        if key in known:
            changes["options"][key] = _taken_options(key, value, known[key])
        elif own and key == "refused_types":
            changes[key] = [_row(own, row) for row in items_of(key, value, list)]
        elif isinstance(value, bool):
            changes[key] = value
        elif value == math.inf and key.startswith("max_"):
            changes[key] = None
        else:
            require_kind(key, value, (int,))
            if value < 1:
                raise BadData(f"{key} is {value}, but must be at least 1")
            changes[key] = value
    return replace(inherited, **changes)


def _options(declarations: Iterable[type[Op]]) -> dict[str, dict[Option, int]]:
    """The parameters that have only a few values, with those values."""
    found: dict[str, dict[Option, int]] = {}
    for declaration in declarations:
        for name, argument in declaration.signature.arguments.items():
            if options := options_of(argument):
                found.setdefault(name, {}).update(options)
    return found


def _taken_options(key: str, listed: list[Any], known: Collection[Option]) -> tuple[Option, ...]:
    if not listed:
        raise BadData(f"{key} is empty, but must list the values that the device takes")
    if True in known:
        return items_of(key, listed, bool)
    return tuple(_known(key, name, list(map(str, known))) for name in items_of(key, listed, str))


def _row(declaration: type[Op], names: list[Any]) -> tuple[Type, ...]:
    for row in declaration.signature.rows:
        if list(map(str, row.types.values())) == names:
            return tuple(row.types.values())
    raise BadData(
        f"refused_types has {names!s:.100}, which is not one of the operation's rows of types",
        f"`nncli ops {declaration.name}` lists them",
    )


def _performance(table: Fields) -> Performance:
    general, tables = _split("cost", table, [*OperandType.__members__, "relaxed", "IF", "WHILE"])
    default = _cost("[cost]", general, DEFAULT_COST)
    costs = {key: _cost(f"[cost.{key}]", own, default) for key, own in tables.items()}
    by_type = {type: costs[type.name] for type in OperandType if type.name in costs}
    return Performance(default, by_type, costs.get("relaxed"), costs.get("IF"), costs.get("WHILE"))


def _cost(place: str, table: Any, inherited: Cost) -> Cost:
    with within(place):
        for key, value in COST.check(table).items():
            if not 0 < value < sys.float_info.max:
                raise BadData(f"{key} is {value!s:.20}, but must be positive and finite")
    return inherited._replace(**{key: float(value) for key, value in table.items()})
