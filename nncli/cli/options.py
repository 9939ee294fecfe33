"""Options that mean the same in every command.

Some come as a group, which reaches the command as one argument.
"""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from pathlib import Path
from typing import Any, NamedTuple

import click

import nncli
from nncli import limits
from nncli.cli.supervision import open_supervised
from nncli.cli.values import FOLDER, PATH, complete_device, named_shape, non_negative, seconds, size
from nncli.devices import Preference
from nncli.devices.discovery import Device, source_of
from nncli.model import Dims, Model
from nncli.runtime import Compiler as Compiler
from nncli.runtime.cache import open_cache
from nncli.runtime.imports import cached_import

Decorator = Callable[[Callable[..., None]], Callable[..., None]]
Devices = list[Device] | None  # None lets the runtime choose

LITERT_CPU = "litert-cpu"


def group(name: str, combine: Callable[..., object], *members: Decorator) -> Decorator:
    """Joins options into a group.

    `combine` gets their values, and the command gets its result as the argument `name`.
    """
    fields = inspect.signature(combine).parameters

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(function)
        def combined(**given: Any) -> None:
            values = {field: given.pop(field) for field in fields}
            function(**given, **{name: combine(**values)})

        decorated: Callable[..., None] = combined
        for member in reversed(members):
            decorated = member(decorated)
        return decorated

    return decorate


def choice(*names: str, default: Enum, help: str) -> Decorator:
    """An option that takes a value of an enumeration. The command gets the member."""
    kind = type(default)
    return click.option(
        *names,
        type=click.Choice([member.value for member in kind]),
        default=default.value,
        callback=lambda context, option, value: kind(value),
        help=help,
    )


@dataclass(frozen=True)
class Loader:
    input_shapes: Sequence[tuple[str, Dims]]
    expose_state: bool
    strict: bool
    signature: str | None = None
    relaxed: bool = False
    dynamic_range: bool = False

    def load(self, path: Path) -> Model:
        load = functools.partial(
            nncli.load,
            path,
            input_shapes=dict(self.input_shapes),
            expose_state=self.expose_state,
            strict=self.strict,
            signature=self.signature,
            relaxed=self.relaxed,
            dynamic_range=self.dynamic_range,
        )
        # A command that has no --no-cache uses no cache.
        given = click.get_current_context().params
        cache = open_cache(_cache_setting(given.get("cache_dir"), given.get("no_cache", True)))
        return cached_import(path, load.keywords, load, cache)


def _cache_setting(cache_dir: Path | None, no_cache: bool) -> Path | bool:
    return False if no_cache else cache_dir or True


def _compiler(
    threads: int, preference: Preference, cache_dir: Path | None, no_cache: bool, max_memory: int
) -> Compiler:
    cache = _cache_setting(cache_dir, no_cache)
    return Compiler(threads, preference, cache, max_memory, open_supervised)


class Tolerances(NamedTuple):
    """The values of --atol and --rtol. None means Android's default."""

    atol: float | None
    rtol: float | None


def _devices(device_names: Sequence[str], delegate: str | None) -> Devices:
    if delegate is not None and LITERT_CPU not in device_names:
        raise click.UsageError(f"--delegate needs --device {LITERT_CPU}")
    sources = map(source_of, device_names)
    return [
        replace(s, arguments=(delegate,)) if s.name == LITERT_CPU else s for s in sources
    ] or None


model = click.argument("path", metavar="MODEL", type=PATH)

loader = group(
    "loader",
    Loader,
    click.option(
        "--input-shape",
        "input_shapes",
        type=named_shape,
        metavar="NAME=SHAPE",
        multiple=True,
        help="Set an input's unknown dimensions, as in image=1,224,224,3. Repeatable.",
    ),
    click.option(
        "--expose-state",
        is_flag=True,
        help="Turn an imported model's recurrent state into extra inputs and outputs. Otherwise "
        "it starts at zero in every run.",
    ),
    click.option(
        "--strict", is_flag=True, help="Refuse a model with operations that NNAPI cannot express."
    ),
    click.option(
        "--signature",
        metavar="NAME",
        help="Read this signature of a TFLite model, and use its names for the inputs and outputs.",
    ),
    click.option(
        "--relaxed", is_flag=True, help="Let devices compute the model's float32 as float16."
    ),
    click.option(
        "--dynamic-range",
        is_flag=True,
        help="Quantize the inputs of TFLite's dynamic-range layers in each run, as LiteRT does. "
        "It is quicker than computing them in float.",
    ),
)

devices = group(
    "devices",
    _devices,
    click.option(
        "-d",
        "--device",
        "device_names",
        metavar="NAME",
        multiple=True,
        shell_complete=complete_device,
        help="Use exactly these devices: a name that `nncli devices` lists, adb:NAME on a phone, "
        "PATH.so:NAME in an NNAPI library, or a .toml profile "
        "that describes one. feature-level-N stands for an Android release: 3 is Android 10, and 4 "
        "is Android 11. Repeatable. There is no fallback unless you also name one, such as "
        "nnapi-reference.",
    ),
    click.option(
        "--delegate",
        metavar="LIBRARY",
        # Kept as typed, because the system's loader searches its paths for x.so but not for ./x.so.
        type=click.Path(readable=False),
        help=f"Load this LiteRT delegate into {LITERT_CPU}.",
    ),
)

threads = click.option(
    "--threads",
    type=click.IntRange(1, 256),
    metavar="N",
    default=1,
    show_default=True,
    help="Threads that a device may use for one inference.",
)
preference = choice(
    "--preference",
    default=Preference.FAST_SINGLE_ANSWER,
    help="Give each operation to the fastest device (the default) or, with low-power, to the one "
    "that uses the least power.",
)
max_memory = click.option(
    "--max-memory",
    type=size,
    metavar="SIZE",
    default=f"{limits.WORKING_MEMORY // limits.GIB}G",
    show_default=True,
    help="The most working memory that an inference may take.",
)
compiler = group(
    "compiler",
    _compiler,
    threads,
    preference,
    click.option(
        "--cache-dir",
        metavar="DIR",
        type=FOLDER,
        help="Cache compiled code and imported models here instead of in the user's cache folder.",
    ),
    click.option("--no-cache", is_flag=True, help="Do not read or write the cache."),
    max_memory,
)

timeout = click.option(
    "--timeout",
    type=seconds,
    metavar="SECONDS",
    help="Fail if one inference takes longer than this.",
)
loop_timeout = click.option(
    "--loop-timeout",
    type=seconds,
    metavar="SECONDS",
    help=f"Fail if a WHILE loop takes longer than this: {limits.DEFAULT_LOOP_SECONDS:g} by "
    f"default, and at most {limits.MAX_LOOP_SECONDS:g}.",
)
tolerances = group(
    "tolerances",
    Tolerances,
    click.option(
        "--atol",
        type=non_negative,
        metavar="X",
        help="The absolute tolerance. For a quantized tensor it counts stored integers, so 0 "
        "demands exact results. Default: Android's.",
    ),
    click.option(
        "--rtol",
        type=non_negative,
        metavar="X",
        help="The relative tolerance. Default: Android's.",
    ),
)
min_sqnr = click.option(
    "--min-sqnr",
    type=non_negative,
    metavar="DB",
    help="Pass a tensor if its signal-to-noise ratio (SQNR) is at least this many decibels, "
    "instead of checking each element.",
)
seed = click.option(
    "--seed",
    type=click.IntRange(0),
    metavar="N",
    default=0,
    show_default=True,
    help="The seed for random inputs and other random choices.",
)
