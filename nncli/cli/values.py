"""The kinds of value that options take."""

import math
import re
from pathlib import Path

import click

from nncli import limits

# A missing file is found when it is read, so that it gives status 1 and not a usage error.
PATH = click.Path(path_type=Path, readable=False)

FOLDER = click.Path(path_type=Path, file_okay=False)
_UNITS = {"": 1, "k": 2**10, "m": 2**20, "g": 2**30, "t": 2**40}


def size(value: str | int) -> int:
    """A number of bytes, such as 512M or 1.5GiB."""
    found = re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?(?:([kmgt])i?)?b?", str(value).lower())
    if not found:
        raise click.BadParameter(f"{value!r} is not a size such as 512M or 8G")
    return int(float(found[1]) * _UNITS[found[2] or ""])


def non_negative(value: str | float) -> float:
    number = float(value)
    if not 0 <= number < math.inf:
        raise click.BadParameter(f"{value!r} is not a finite number of at least 0")
    return number


def percentage(value: str) -> float:
    number = float(value.removesuffix("%"))
    if not 0 <= number <= 100:
        raise click.BadParameter(f"{value!r} is not a percentage from 0 to 100")
    return number


def finite(value: str) -> float:
    if not math.isfinite(number := float(value)):
        raise click.BadParameter(f"{value!r} is not a finite number")
    return number


def seconds(value: str | float) -> float:
    return min(non_negative(value), limits.MAX_SECONDS)


def numbers(value: str) -> tuple[float, ...]:
    parsed = tuple(map(float, value.split(",")))
    if not all(map(math.isfinite, parsed)):
        raise click.BadParameter(f"{value!r} is not a list of finite numbers")
    return parsed


def known_level(value: str) -> int:
    from nncli.model import FeatureLevel

    number = int(value) if value.isdecimal() else 0
    if number not in list(FeatureLevel):
        hint = FeatureLevel.hint_for(number)
        raise ValueError(f"{value!r} is not a feature level from 1 to 8" + (hint and f"; {hint}"))
    return number


def named_shape(value: str) -> tuple[str, tuple[int, ...]]:
    name, _, shape = value.rpartition("=")
    listed = shape.strip("[]() ")
    extents = re.split(r"\s*[,x]\s*", listed) if listed else []  # a scalar has none
    if not name or not all(re.fullmatch(r"0|[1-9]\d{0,9}", extent) for extent in extents):
        raise click.BadParameter(f"{value!r} is not a name and a shape such as image=1,224,224,3")
    return name, tuple(map(int, extents))


def complete_device(ctx: click.Context, param: click.Parameter, incomplete: str) -> list[str]:
    from nncli.devices.discovery import sources

    names = [source.name for source in sources()] + list(map(str, Path().glob("*.toml")))
    return [name for name in names if name.startswith(incomplete)]
