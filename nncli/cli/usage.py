"""Options that need or exclude each other. An argument goes by its name in the help, as MODEL."""

import click
from click.core import ParameterSource


def only_with(needed: str, *options: str) -> None:
    if (given := _given(*options)) and not _given(needed):
        raise click.UsageError(f"{given[0]} needs {needed}")


def not_with(other: str, *options: str) -> None:
    if (given := _given(*options)) and _given(other):
        raise click.UsageError(f"{given[0]} cannot be used with {other}")


def _given(*names: str) -> list[str]:
    context = click.get_current_context()
    sources = {
        name: context.get_parameter_source(param.name or "")
        for param in context.command.params
        for name in (*param.opts, param.human_readable_name.strip("[]."))
    }
    return [name for name in names if sources[name] is ParameterSource.COMMANDLINE]
