"""Datasets and jobs as the API shows them. The schema of each job type follows from the registry."""

from datetime import datetime
from typing import Annotated, Any, Literal, Union

from pydantic import ConfigDict, Field, RootModel, create_model

from kinfold.store.tables import Status
from kinfold.worker.datasets.run import DatasetOptions, DatasetSummary
from kinfold.worker.jobs.fit.spec import ModelChoice
from kinfold.worker.jobs.registry import ANALYSES
from kinfold.worker.specs.base import DatasetKind, Message, Schema


class Progress(Schema):
    """How far the work has come."""

    fraction: float
    """From 0 to 1. It never falls."""
    stage: str
    """What is being done now, for a person to read."""


class Link(Schema):
    """Something to download."""

    name: str
    """The name of the table or plot."""
    url: str
    """Where to GET it: a path from the root of the host."""


class File(Schema):
    """A file that was uploaded."""

    name: str
    """The file's name, without folders. A name that was sent twice gets a number in front."""
    size: int
    """Its size in bytes."""
    sha256: str
    """Its SHA-256 checksum, in hexadecimal."""


class FileLink(File):
    """A file that was uploaded, and where to get it back."""

    url: str
    """Where to GET it: a path from the root of the host."""


class Origin(Schema):
    """A dataset or job that a result was made from."""

    id: str
    """Its id."""
    type: str
    """The dataset's kind, or the job's type."""
    checksum: str
    """A SHA-256 of its files, its options and its own inputs. The same data read the same way gives the same value."""
    files: list[File]
    """The files that were uploaded for it."""
    warnings: list[Message]
    """Its own warnings, such as a guess made in reading a file, which bear on this result too."""


class Provenance(Schema):
    """What is needed, besides the spec, to repeat a result."""

    inputs: list[Origin]
    """What it was made from."""
    versions: dict[str, str]
    """The versions of Kinfold and of its numerical libraries."""


class Webhook(Schema):
    """How the latest message to a `webhook` URL has fared."""

    status: Literal["waiting", "pending", "delivered", "failed", "unknown"]
    """`waiting` for the work to end, `pending` while it is tried, and then `delivered` or `failed`. It is `unknown` if
    the release that sent it kept no record."""
    id: str | None
    """The message's `webhook-id` header."""
    attempts: int
    """How often it has been tried."""
    last_attempt_at: datetime | None
    """When it was last tried."""
    next_attempt_at: datetime | None
    """When it will be tried again."""
    last_error: str | None
    """Why the last attempt failed."""


class Work(Schema):
    """What datasets and jobs share."""

    id: str
    """The id that the service gave this dataset or job. Use it in URLs and in job specs."""
    status: Status
    """`queued`, then `running`, then for good one of `succeeded`, `failed` and `cancelled`."""
    progress: Progress
    """The fraction done and the stage, for a progress bar."""
    created_at: datetime
    """When it was accepted."""
    started_at: datetime | None
    """When a worker first took it."""
    finished_at: datetime | None
    """When it succeeded, failed or was cancelled."""
    expires_at: datetime | None
    """When it will be deleted, or as soon after as nothing needs it. Null without `expires_in`, and until it ends."""
    labels: dict[str, str]
    """Your own tags, as given."""
    published: bool | None
    """Whether its `publish` moved the alias. Null without one, and unless it has succeeded."""
    webhook: Webhook | None
    """How its webhook has fared, if it has one."""
    warnings: list[Message]
    """What to know before trusting the result, with the warnings of its datasets. Show these to your users."""
    error: Message | None
    """Why it failed."""
    tables: list[Link]
    """Its tables, once it has succeeded."""
    plots: list[Link]
    """Its plots, once it has succeeded."""
    provenance: Provenance | None
    """Checksums of its inputs and versions of the software, once it has succeeded."""


class Dataset(Work):
    """Data that was uploaded. It never changes."""

    kind: DatasetKind
    """What the data is, and so under which key of a job's `data` it goes."""
    name: str | None
    """Your name for it."""
    options: DatasetOptions
    """The options that it was read with."""
    sources: list[str]
    """The datasets that were combined to make it."""
    files: list[FileLink]
    """The files as uploaded."""
    summary: DatasetSummary | None
    """How it was read, once it has succeeded. Check this before running jobs on it."""


class AnyJob(Work):
    """An analysis and its result."""

    type: str
    """The kind of analysis."""
    spec: dict[str, Any]
    """The request with every default filled in, the seed too, and ids for aliases. POST it again to repeat the job."""
    summary: list[dict[str, Any]] | None
    """The rows of the `summary` table, once the job has succeeded."""
    passed: bool | None
    """Whether every bound in the spec's `require` holds. Null without bounds, and unless the job has succeeded."""
    choice: ModelChoice | None
    """For a fit with `best_of`: the model that was chosen, once it has been."""
    datasets: dict[str, str]
    """The ids of the datasets that the job made, by kind."""
    report: str | None
    """Where to GET the HTML report, once the job has succeeded."""


def _job_schema(name: str) -> type[AnyJob]:
    analysis = ANALYSES[name]
    types: dict[str, Any] = {"type": Literal[name], "spec": analysis.spec, "summary": list[analysis.summary] | None}  # type: ignore[name-defined]
    fields: dict[str, Any] = {
        field: (kind, Field(description=AnyJob.model_fields[field].description)) for field, kind in types.items()
    }
    title = f"{name.title().replace('_', '')}Job"
    # It has no source, and pydantic's search for one is slow.
    config = ConfigDict(use_attribute_docstrings=False)
    return create_model(title, __base__=AnyJob, __config__=config, __doc__=f"A `{name}` job and its result.", **fields)


def _by_type(*schemas: type[Schema]) -> Any:
    return Annotated[Union[schemas], Field(discriminator="type")]  # noqa: UP007


class JobSpec(RootModel[Any]):
    """What to analyse and how. `type` decides which other fields there are."""

    root: _by_type(*(analysis.spec for analysis in ANALYSES.values()))  # type: ignore[valid-type]


class Job(RootModel[Any]):
    """An analysis and its result. `type` decides the fields of `spec` and `summary`."""

    model_config = ConfigDict(defer_build=True)

    root: _by_type(*map(_job_schema, ANALYSES))  # type: ignore[valid-type]


class Listing(Schema):
    next: str | None
    """Send this as `cursor`, with the same filters, for the following page. Null on the last page."""


class DatasetList(Listing):
    """A page of datasets."""

    items: list[Dataset]
    """Newest first."""


class JobList(Listing):
    """A page of jobs."""

    items: list[Job]
    """Newest first."""
