"""What `kinfold run` and `kinfold demo` share: a client with a progress bar, and a job saved into a folder."""

import json
import signal
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from kinfold.service.client import Client, Resource
from kinfold.service.supervisor import embedded_service

RECORD = "result.json"


@contextmanager
def connected(url: str | None, workers: int | None = None) -> Iterator[Client]:
    """A client of the service at `url`, or of a private one that lasts as long as the block."""
    console = Console(stderr=True)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    # Under cron nobody watches, and whatever is printed gets mailed.
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal, redirect_stdout=False)
    task = bar.add_task(f"sending to {url}" if url else "starting a private service", total=1)

    def show(resource: Resource) -> None:
        what = resource["type" if resource.collection == "jobs" else "kind"]
        progress = resource["progress"]
        stage = "saving the results" if resource.fields.get("report") else progress["stage"]
        # At 100% the bar's clock would stop for good.
        bar.update(task, description=f"{what}: {stage}", completed=min(progress["fraction"], 0.99))

    with bar, ExitStack() as stack:
        if url is None:
            # Unwinding on a scheduler's SIGTERM removes the private service's copy of the data.
            signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
            url = stack.enter_context(embedded_service(workers, ["--private"]))
        yield stack.enter_context(Client(url, progress=show))


def save_job(
    client: Client, job: Resource, folder: Path, table_format: str = "csv", inputs: Sequence[Resource] = ()
) -> Path:
    """Returns the report's path. An earlier job in the folder is replaced only once all of this one has arrived."""
    files = {f"tables/{link['name']}.{table_format}": (job, f"tables/{link['name']}") for link in job["tables"]}
    files |= {f"plots/{link['name']}.png": (job, f"plots/{link['name']}") for link in job["plots"]}
    for dataset in map(client.dataset, job["datasets"].values()):
        files |= {f"datasets/{file['name']}": (dataset, f"files/{file['name']}") for file in dataset["files"]}
    files |= {"report.html": (job, "report")}
    folder.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=folder, prefix=".") as draft:
        for file, (resource, view) in files.items():
            client.save(resource, view, Path(draft, file))
        remove_earlier_job(folder)
        for file in files:
            (folder / file).parent.mkdir(exist_ok=True)
            Path(draft, file).replace(folder / file)
    record = {**job.fields, "inputs": [each.fields for each in inputs], "saved": list(files)}
    (folder / RECORD).write_text(json.dumps(record, indent=2), encoding="utf-8")
    return folder / "report.html"


def remove_earlier_job(folder: Path) -> None:
    """A table left from another job would pass for this one's. Files that Kinfold did not save are left alone."""
    with suppress(FileNotFoundError, ValueError, LookupError, TypeError):
        saved = json.loads((folder / RECORD).read_bytes())["saved"]
        for path in (*folder.glob("tables/*"), *folder.glob("plots/*"), *folder.glob("datasets/*")):
            if path.relative_to(folder).as_posix() in saved:
                path.unlink()
