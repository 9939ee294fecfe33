"""The command line."""

is_own_process = False  # the command line is the whole program, and not called from another


def main() -> None:
    global is_own_process
    is_own_process = True
    try:  # first of all, since importing the rest is most of a short command's time
        from nncli.cli.interruption import exit_on_interrupt

        exit_on_interrupt()
    except KeyboardInterrupt:
        from nncli.cli.interruption import exit_interrupted

        exit_interrupted()
    from nncli.cli.group import run

    run()
