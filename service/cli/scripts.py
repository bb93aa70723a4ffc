"""The commands that use a service from end to end."""

from collections.abc import Iterator
from contextlib import contextmanager
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from kinfold.service.cli.library_caches import give_libraries_a_cache
from kinfold.service.cli.options import stop

BOUNDS_NOT_MET = 3

Url = Annotated[
    str | None,
    typer.Option(help="A running service; its key is read from KINFOLD_API_KEY. Default: a private one, for this run."),
]
tell = partial(typer.echo, err=True)


class TableFormat(StrEnum):
    csv = "csv"
    tsv = "tsv"
    parquet = "parquet"
    xlsx = "xlsx"


@contextmanager
def stopping_on_errors() -> Iterator[None]:
    from kinfold.service.client import KinfoldError
    from kinfold.service.supervisor import StartFailed

    try:
        yield
    except (KinfoldError, StartFailed, OSError) as error:
        stop(f"Error: {error}")


def run(
    spec: Annotated[
        Path, typer.Argument(help="A job spec in JSON, whose `data` names files, or a chain of them.", dir_okay=False)
    ],
    out: Annotated[
        Path, typer.Option(help="The folder for the report, tables, plots and any datasets.", file_okay=False)
    ],
    url: Url = None,
    format: Annotated[TableFormat, typer.Option(help="The format of the tables.")] = TableFormat.csv,
) -> None:
    """Run a job or a chain on local files. Exits with 1 if it fails, and with 3 if a bound or a gate is not passed."""
    give_libraries_a_cache()

    from kinfold.service.cli.local_spec import Chain, check_private, read_steps
    from kinfold.service.cli.session import connected, save_job

    with stopping_on_errors():
        steps = read_steps(spec)
        if url is None:
            check_private(steps)
        out.mkdir(parents=True, exist_ok=True)
        with connected(url) as client:
            chain = Chain(client)
            job = chain.run(steps)
            folders = {each.id: out / "steps" / name for name, each in chain.steps.items() if each.collection == "jobs"}
            for earlier in (each for each in chain.made[:-1] if each.id in folders):
                save_job(client, earlier, folders[earlier.id], format)
            report = save_job(client, job, out, format, chain.made[:-1])
    for message in dict.fromkeys(warning["message"] for each in chain.made for warning in each["warnings"]):
        tell(f"Warning: {message}")
    typer.echo(f"The report is {report}")
    failed = [each for each in chain.steps.values() if each.fields.get("passed") is False]
    for each in failed:
        folder = out if each is job else folders[each.id]
        tell(f"A `require` bound is not met: see {folder / 'tables' / f'checks.{format}'}")
    if failed or any(each["published"] is False for each in chain.made):
        raise typer.Exit(BOUNDS_NOT_MET)


def demo(
    out: Annotated[Path, typer.Option(help="The folder for the files and results.", file_okay=False)] = Path("demo"),
    url: Url = None,
) -> None:
    """Simulate a breeding program, then scan it, compare models, rank new candidates and plan crosses."""
    give_libraries_a_cache()

    from kinfold.service.cli.demonstration import demonstrate

    with stopping_on_errors():
        demonstrate(out, url)
