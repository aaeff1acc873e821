"""The entry point of the `jsm` command."""

import gc

from jsm.runtime.interrupts import exit_on_interrupt


def main() -> None:
    exit_on_interrupt()
    # Start-up makes millions of lasting objects, which the collector would keep scanning.
    gc.set_threshold(10_000_000)
    from jsm.cli import run_command  # Ctrl-C during this import must not print a traceback.

    try:
        run_command()
    finally:
        gc.freeze()  # or it would scan them all again at exit


if __name__ == "__main__":
    main()
