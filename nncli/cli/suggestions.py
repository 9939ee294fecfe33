"""The commands that messages suggest. Each keeps the options that the user gave.

An option means the same in every command, so it is kept wherever the suggested command takes it.
A new option needs no mention here.
"""

import re
import shlex
from pathlib import Path

import click

from nncli.cli import options
from nncli.cli.command import typed_options
from nncli.cli.group import COMMANDS
from nncli.cli.inputs import inputs


def suggested(verb: str, *given: str | Path) -> str:
    """The command line. An option among `given` replaces the user's."""
    context = click.get_current_context()
    root = context.find_root()
    assert isinstance(root.command, click.Group)
    command = root.command.get_command(root, verb)
    assert command is not None
    words = list(map(str, given))
    kept = _flags(command) - _not_kept(verb) - set(words)
    for flag, *value in typed_options(context):
        if flag in kept:
            words += [flag, *value]
    return shlex.join(["nncli", verb, *words])


def completed(message: str) -> str:
    """Fills in each `nncli VERB MODEL ...` in a message of a layer that knows no command line."""
    given = click.get_current_context().params
    files = {"MODEL": given.get("source") or given.get("path"), "TARGET": given.get("target")}

    def complete(found: re.Match[str]) -> str:
        return f"`{suggested(found[1], *(files.get(word) or word for word in found[2].split()))}`"

    verbs = "|".join(COMMANDS)
    return re.sub(rf"`nncli ({verbs}) (MODEL\b[^`]*)`", complete, message)


def _not_kept(verb: str) -> set[str]:
    """The options that would stop the suggested command, or change what it is for."""
    devices, reading = (
        _flags(click.command()(group(lambda: None))) for group in (options.devices, inputs)
    )
    by_verb = {
        "adapt": reading,  # it is given no input to read
        "compare": devices | {"--client", "--input"},  # the device refused one of the two models
        "inspect": devices,  # they only colour the page
        "quantize": {"--input"},  # the inputs come from DIR
    }
    return {"--json", *by_verb.get(verb, ())}


def _flags(command: click.Command) -> set[str]:
    return {flag for param in command.params for flag in param.opts}
