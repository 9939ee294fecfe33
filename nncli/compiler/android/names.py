"""Java's names and string literals, from text that may hold anything."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from nncli.errors import BadData, shortened

KEYWORDS = frozenset(
    """abstract assert boolean break byte case catch char class const continue default do double
    else enum extends false final finally float for goto if implements import instanceof int
    interface long native new null package private protected public return short static strictfp
    super switch synchronized this throw throws transient true try void volatile while""".split()  # noqa: SIM905
)
LONGEST_NAME = 60
LITERAL_UNITS = 20_000
"""A class file holds a constant of at most 65,535 bytes, and a UTF-16 unit takes up to three."""


def require_package(package: str) -> None:
    parts = package.split(".")
    is_plain = all(re.fullmatch(r"[A-Za-z]\w*", part, re.ASCII) for part in parts)
    if not is_plain or KEYWORDS.intersection(parts) or parts[0] == "java":
        raise BadData(
            f'"{shortened(package)}" cannot be the name of a Java package',
            "use words such as com.example.app, none of them a keyword, and not under java",
        )


def capitalized(name: str) -> str:
    """`face_finder` gives `FaceFinder`."""
    words = re.findall("[A-Za-z0-9]+", name)
    return "".join(word[0].upper() + word[1:] for word in words)


def identifiers(names: Sequence[str], stem: str, taken: Sequence[str] = ()) -> list[str]:
    """In camel case. A name that is unfit, or not the only one, gives way to the numbered stem."""
    wanted = [re.sub("^[A-Z]+", lambda m: m[0].lower(), capitalized(name)) for name in names]
    counts = Counter([*wanted, *taken, *KEYWORDS])
    numbered = [f"{stem}{number}" for number in range(len(names))]

    def is_fit(name: str) -> bool:
        is_reserved = re.fullmatch(r"(input|output|extent)\d+", name)
        is_plain = name[:1].islower() and len(name) <= LONGEST_NAME
        return is_plain and counts[name] == 1 and not is_reserved

    return [name if is_fit(name) else other for name, other in zip(wanted, numbered, strict=True)]


def texts(values: Sequence[str]) -> str:
    """An expression for this list, which calls the class's `texts`."""
    units = [unit for value in values for unit in _units(f"{len(_units(value))}:{value}")]
    starts = range(0, len(units), LITERAL_UNITS)
    parts = ("".join(map(_escaped, units[start : start + LITERAL_UNITS])) for start in starts)
    return "texts(" + ", ".join(f'"{part}"' for part in parts) + ")"


def _units(text: str) -> list[int]:
    encoded = text.encode("utf-16-be", "surrogatepass")
    return [high << 8 | low for high, low in zip(encoded[::2], encoded[1::2], strict=True)]


def _escaped(unit: int) -> str:
    """javac reads Unicode escapes before all else, so a quote or a line end must be in octal."""
    if unit > 127:
        return f"\\u{unit:04x}"
    return chr(unit) if 32 <= unit < 127 and chr(unit) not in '"\\' else f"\\{unit:03o}"
