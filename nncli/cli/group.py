"""The `nncli` command. It lists its subcommands without importing any of them."""

import gc
import io
import os
import sys
from pkgutil import resolve_name
from typing import TYPE_CHECKING

import click

from nncli.errors import suggest
from nncli.version import __version__

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

# Each is the function NAME_command in the module nncli.cli.commands.NAME.
COMMANDS = {
    "validate": "Check that a model is valid NNAPI, and from which Android release.",
    "devices": "List the devices, or see which of them takes each operation.",
    "compile": "Compile a model for some devices, or into a standalone C library.",
    "run": "Run a model, and show, save or check its outputs.",
    "inspect": "Describe a model's inputs, outputs, operations and sizes.",
    "ops": "Look up an operation's arguments, types and feature levels.",
    "convert": "Convert a model to another file format.",
    "test": "Run Android's .mod.py spec files on a device.",
    "fuzz": "Check a device against the reference on random graphs.",
    "compare": "Find where a device differs from the reference, or a model from another.",
    "bench": "Measure compile time and latency, and profile by operation.",
    "c-library": "Write libneuralnetworks.so, so that NNAPI's clients run on nncli.",
    "adapt": "Rewrite a model until a feature level or a device takes all of it.",
    "quantize": "Make a float model 8-bit, from a folder of typical inputs.",
}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name in COMMANDS:
            name = cmd_name.replace("-", "_")
            command: click.Command = resolve_name(f"nncli.cli.commands.{name}:{name}_command")
            return command
        if not ctx.resilient_parsing and (fix := suggest(cmd_name, COMMANDS)):
            ctx.fail(f"there is no command {cmd_name!r}; {fix}")
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list["CompletionItem"]:
        from click.shell_completion import CompletionItem

        names = [name for name in COMMANDS if name.startswith(incomplete)]
        options = click.Command.shell_complete(self, ctx, incomplete)
        return [CompletionItem(name, help=COMMANDS[name]) for name in names] + options


@click.group(
    "nncli",
    cls=LazyGroup,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog="\b\nExample:\n  nncli run model.tflite --input photo.jpg --labels labels.txt",
)
@click.version_option(__version__, prog_name="nncli", message="%(prog)s %(version)s")
def nncli() -> None:
    """Android's Neural Networks API (NNAPI) on the desktop.

    Check whether a model is valid NNAPI, see which device runs each operation, compute its exact
    results, and fix it for a phone. A model is a .tflite, .onnx, .nnm (nncli's own format) or .json
    file. The reference, nnapi-reference, is the device that defines the correct result.
    """


def run() -> None:
    # --threads alone sets the parallelism. NumPy's own thread pool would also slow every start.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Modules and graphs are many objects that all stay alive, so collecting often only costs time.
    gc.set_threshold(100_000)
    try:
        # On Windows click stands in for the shell, and would expand the pattern that --each takes.
        nncli(prog_name="nncli", windows_expand_args="--each" not in sys.argv)
    finally:
        gc.freeze()  # skips garbage collection at exit
        _drop_unwritable_output()


def _drop_unwritable_output() -> None:
    """Stops Python from reporting a second time, at exit, that stdout cannot be written."""
    try:
        if sys.stdout:
            sys.stdout.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
