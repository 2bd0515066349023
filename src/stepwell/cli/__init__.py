"""The `stepwell` command. Each subcommand is a file of this package that defines `command`."""

from __future__ import annotations

import importlib
import io
import sys
from typing import Any

import click

from stepwell import __version__
from stepwell.errors import StepwellError

# The summaries are here so that `--help` imports none of the commands.
_COMMANDS = {
    "demo": "Compile, run and check a small transformer block.",
    "run": "Compile a program, or load a saved one, and run it.",
    "compile": "Write a saved module, a C library, or the text of a stage.",
    "opt": "Run passes by name, and print the result.",
    "check": "Run StableHLO's test files on native code.",
    "bench": "Time a program.",
    "explain": "Show each kernel's time, and how it was compiled.",
}
_INTERRUPTED = 130


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return importlib.import_module(f"{__name__}.{cmd_name}").command if cmd_name in _COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(_COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack the characters of a name.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except StepwellError as error:
            click.echo(f"error: {error}", err=True)
            sys.last_value = error  # As for an uncaught one: under mpiexec, this ends the other ranks.
            sys.exit(1)
        except OSError as error:
            if isinstance(error, BrokenPipeError):  # click ends quietly on that.
                raise
            click.echo(f"error: {error}", err=True)  # Such as a full disk under standard output.
            sys.exit(1)
        except KeyboardInterrupt:
            click.echo("interrupted", err=True)
            sys.exit(_INTERRUPTED)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="stepwell")
def main() -> None:
    """Compile StableHLO and Linalg programs to native CPU code. A FILE of - is standard input."""
