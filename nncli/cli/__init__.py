"""The command line."""

from nncli.cli.interruption import exit_on_interrupt

is_own_process = False  # the command line is the whole program, and not called from another


def main() -> None:
    global is_own_process
    is_own_process = True
    exit_on_interrupt()  # first of all, since importing the rest is most of a short command's time
    from nncli.cli.group import run

    run()
