"""The command line."""

from nncli.cli.interruption import exit_on_interrupt


def main() -> None:
    exit_on_interrupt()  # first of all, since importing the rest is most of a short command's time
    from nncli.cli.group import run

    run()
