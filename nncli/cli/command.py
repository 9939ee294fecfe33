"""What all commands share: --json, an example, and how errors and warnings reach the user."""

import errno
import os
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

import click

import nncli.cli
from nncli.cli import interruption
from nncli.cli.output_files import check_output_files
from nncli.errors import NnapiError, NnapiWarning, OpFailed, as_nnapi_error
from nncli.files import protecting_sources
from nncli.report.strict_json import error_data, print_json, reserve_stdout

FAILED = 1
_TYPED = "nncli.typed"  # the key of the command's words in click's context


def command(*examples: str) -> Callable[[Callable[..., None]], click.Command]:
    """Makes a function a command. It receives `as_json`, and may raise any `NnapiError`."""
    heading = "Example:" if len(examples) == 1 else "Examples:"
    epilog = "\n  ".join([f"\b\n{heading}", *examples])

    def decorate(function: Callable[..., None]) -> click.Command:
        made = click.command(cls=_Command, epilog=epilog)(function)
        about = "Print strict JSON and nothing else."
        made.params.append(click.Option(["--json", "as_json"], is_flag=True, help=about))
        return made

    return decorate


def fail() -> NoReturn:
    """Ends a command whose report has already said which check failed."""
    raise click.exceptions.Exit(FAILED)


def fail_unchecked(reason: str) -> NoReturn:
    """Fails a check that checked nothing. The report is already printed, so this goes to stderr."""
    from nncli.report.messages import show_error

    show_error(OpFailed(f"nothing was checked: {reason}"))
    fail()


def typed_options(ctx: click.Context) -> Iterator[list[str]]:
    """Each option that the user gave: its long flag, and its value as it was typed."""
    values, _, given = ctx.command.make_parser(ctx).parse_args(list(ctx.meta[_TYPED]))
    for param in dict.fromkeys(given):
        if isinstance(param, click.Option) and param.name:
            flag, typed = max(param.opts, key=len), values[param.name]
            for value in typed if param.multiple else [typed]:
                yield [flag] if param.is_flag else [flag, value]


class _Command(click.Command):
    allow_extra_args = True  # to be refused below, with the likely fix

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta[_TYPED] = tuple(args)
        _, _, given = self.make_parser(ctx).parse_args(list(args))
        extra = super().parse_args(ctx, args)
        if extra and not ctx.resilient_parsing:
            takes_inputs = any("--input" in param.opts for param in self.params)
            fix = "; each input needs its own --input" if takes_inputs else ""
            raise click.UsageError(f"unexpected argument {extra[0]!r}{fix}", ctx)
        if not ctx.resilient_parsing:
            _warn_of_repeats(given)
        return extra

    def invoke(self, ctx: click.Context) -> Any:
        if ctx.params["as_json"] and nncli.cli.is_own_process:
            reserve_stdout()
        try:
            with (
                interruption.raising_on_interrupt(),
                _warnings_shown_once(),
                _as_nnapi_errors(),
                protecting_sources(),
            ):
                check_output_files(ctx)
                return super().invoke(ctx)
        except NnapiError as error:
            _report(error, ctx.params["as_json"])
            fail()
        except KeyboardInterrupt:
            click.echo(interruption.MESSAGE, err=True)
            ctx.exit(interruption.INTERRUPTED)


def _warn_of_repeats(given: list[click.Parameter]) -> None:
    """click silently keeps only the last value of an option that is not repeatable."""
    for param, count in Counter(given).items():
        if count > 1 and isinstance(param, click.Option) and not (param.multiple or param.is_flag):
            from nncli.report.messages import show_warning

            show_warning(f"{param.opts[-1]} takes one value, so only the last one is used")


def _report(error: NnapiError, as_json: bool) -> None:
    if "MODEL" in error.fix:
        from nncli.cli.suggestions import completed  # it loads NumPy

        error.fix = completed(error.fix)
    if as_json:
        with suppress(OSError):  # the error may be that stdout cannot be written
            print_json({"error": error_data(error)})
            return
    from nncli.report.messages import show_error

    show_error(error)


@contextmanager
def _as_nnapi_errors() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise as_nnapi_error(error) from error
    except SystemExit as error:
        if error.code:
            raise
        raise OpFailed("a driver called sys.exit() before the command had finished") from error
    except OSError as error:
        is_windows_pipe = os.name == "nt" and error.errno == errno.EINVAL and not error.filename
        if error.errno == errno.EPIPE or is_windows_pipe:
            # click ends quietly once the reader of a pipe has gone.
            raise BrokenPipeError(errno.EPIPE, error.strerror) from error
        place = f"{error.filename}: " if error.filename else ""
        raise OpFailed(f"{place}{error.strerror or error}") from error


@contextmanager
def _warnings_shown_once() -> Iterator[None]:
    shown: set[str] = set()

    def show(message: Warning | str, *_: object, **__: object) -> None:
        from nncli.report.messages import show_warning

        if str(message) not in shown:
            shown.add(str(message))
            show_warning(str(message))

    with warnings.catch_warnings():
        warnings.simplefilter("always", NnapiWarning)
        warnings.showwarning = show
        yield
