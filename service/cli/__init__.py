"""The `kinfold` command. Each subcommand imports what it needs when it runs, so that all start quickly."""

from importlib.metadata import version
from typing import Annotated

import typer

from kinfold.service.cli import backups, keys, processes, scripts

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(processes.serve)
app.command()(scripts.demo)
app.command()(scripts.run)
app.command()(processes.api)
app.command()(processes.worker)
app.command()(processes.openapi)
app.command()(backups.backup)
app.command()(backups.restore)
app.add_typer(keys.app, name="keys")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(version("kinfold"))
        raise typer.Exit


@app.callback()
def main(
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Genome-wide association, genomic prediction and validation for breeding programs, as a REST service."""
