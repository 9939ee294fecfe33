"""The environment variables that set up the library."""

import os
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from nncli.errors import BadData
from nncli.model import FeatureLevel

MOST_THREADS = 1024


@dataclass(frozen=True)
class Settings:
    devices: tuple[str, ...]  # names and paths of profiles; with none, the runtime chooses
    feature_level: FeatureLevel
    threads: int
    capture_folder: Path | None
    captured_runs: int  # how many runs of each model to save


@cache
def current() -> Settings:
    """The settings, as they were at the first call."""
    names = (name.strip() for name in os.environ.get("NNCLI_DEVICES", "").split(","))
    folder = os.environ.get("NNCLI_CAPTURE")
    highest = max(FeatureLevel)
    settings = Settings(
        tuple(filter(None, names)),
        FeatureLevel(_number("NNCLI_FEATURE_LEVEL", highest, 1, highest)),
        _number("NNCLI_THREADS", 1, 1, MOST_THREADS),
        Path(folder).absolute() if folder else None,
        _number("NNCLI_CAPTURE_RUNS", 0, 0, 10**9),
    )
    if settings.captured_runs and not folder:
        raise BadData("NNCLI_CAPTURE_RUNS is set, but NNCLI_CAPTURE names no folder")
    return settings


def _number(name: str, default: int, least: int, most: int) -> int:
    given = os.environ.get(name, "").strip()
    if not given:
        return default
    number = int(given) if given.isdecimal() and len(given) < 20 else -1
    if not least <= number <= most:
        fix = FeatureLevel.hint_for(number) if name == "NNCLI_FEATURE_LEVEL" else ""
        raise BadData(f"{name} is {given!r:.40}, but must be from {least} to {most:,}", fix)
    return number
