import shlex
from pathlib import Path

import click

from nncli.capi import library
from nncli.cli.command import command
from nncli.cli.values import PATH
from nncli.report.lines import Lines
from nncli.report.strict_json import print_json

MISSING_MACRO = "-D'__INTRODUCED_IN(level)='"  # the NDK's header takes it from Android's libc


@command(
    "nncli c-library lib/",
    "LD_LIBRARY_PATH=lib NNCLI_CAPTURE=models/ ./my_nnapi_program",
)
@click.argument("folder", metavar="DIR", type=PATH)
def c_library_command(folder: Path, as_json: bool) -> None:
    """Write DIR/libneuralnetworks.so, on which NNAPI's own clients run unmodified.

    It needs Linux and a C compiler, and the library uses this installation of nncli. A program
    that loads it reads these environment variables:

    \b
      NNCLI_DEVICES        Device names or profiles, separated by commas.
      NNCLI_FEATURE_LEVEL  The feature level to report and enforce, 1 to 8.
      NNCLI_THREADS        Threads that a device may use for one execution.
      NNCLI_CAPTURE        A folder in which to save each model.
      NNCLI_CAPTURE_RUNS   How many executions of each model to save there.
    """
    path = library.build(folder)
    if as_json:
        print_json({"library": path, "bytes": path.stat().st_size})
        return
    lines, shown = Lines(), shlex.quote(str(folder))
    lines.line_of(f"Wrote {path}")
    lines.line_of(f"link: cc program.c {MISSING_MACRO} -L {shown} -lneuralnetworks", indent=2)
    lines.line_of(f"run: LD_LIBRARY_PATH={shown} NNCLI_CAPTURE=models ./a.out", indent=2)
