"""The routes of datasets."""

from pathlib import Path
from typing import Annotated, Any

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.concurrency import contextmanager_in_threadpool
from pydantic import ConfigDict, Field
from pydantic_core import to_json

from kinfold.service.api import lookup
from kinfold.service.api.access import Project
from kinfold.service.api.bodies import json_body, media_type, need_room, parse_json, validated
from kinfold.service.api.lookup import ANY_CALL, NOT_FOUND, Found, ListQuery
from kinfold.service.api.parameters import once_each
from kinfold.service.api.problems import documented, field_error, invalid
from kinfold.service.api.schemas import Dataset, DatasetList
from kinfold.service.api.state import State
from kinfold.service.api.submission import Submission, Submitting, Upload
from kinfold.service.api.uploads import Form, receive_form
from kinfold.service.api.waiting import Wait
from kinfold.store import disk
from kinfold.store.tables import Resource
from kinfold.worker.datasets.run import DatasetSpec
from kinfold.worker.specs.base import DatasetKind

router = APIRouter(prefix="/v1/datasets", tags=["datasets"], responses=ANY_CALL)

_EXAMPLE: Any = {"kind": "phenotypes", "records": [{"id": "A12", "yield": 7.1}, {"id": "B07", "yield": 6.4}]}


class DatasetRequest(DatasetSpec):
    """A dataset sent as JSON: its `records`, a server's `replies`, or the `sources` to combine."""

    model_config = ConfigDict(json_schema_extra={"examples": [_EXAMPLE]})

    records: list[dict[str, str | int | float | bool | None]] = Field(default=[], max_length=1_000_000, fail_fast=True)
    """The rows of a table, each an object keyed by column name. Null is a missing value."""

    replies: list[dict[str, Any]] = Field(default=[], max_length=100_000, fail_fast=True)
    """Replies of a BrAPI v2 server, each whole: its `metadata` and its `result`."""


@router.post("", status_code=202, responses=lookup.documented_post(Dataset))
async def create_dataset(request: Request, state: State, submission: Submitting, wait: Wait) -> Response:
    """Upload files, send rows as JSON, or combine datasets. A worker then reads the data, and says how it did."""
    settings = state.backend.settings
    await to_thread.run_sync(submission.refuse_early)
    async with contextmanager_in_threadpool(state.backend.draft()) as folder:
        if media_type(request) == "multipart/form-data":
            dataset = await to_thread.run_sync(_from_form, submission, await receive_form(request, folder, settings))
        else:
            body = await json_body(request, settings, "multipart/form-data` or `application/json")
            need_room(settings, len(body))
            dataset = await to_thread.run_sync(_from_json, submission, body, folder)
    return await lookup.accepted(request, state, dataset, wait)


def _from_form(submission: Submission, form: Form) -> Resource:
    """An empty field is one that a web form left blank."""
    texts = {name: text.getvalue().decode(errors="replace") for name, text in form.texts.items() if text.tell()}
    objects = {name: parse_json(texts[name], name) for name in ("options", "labels", "publish") if name in texts}
    spec = validated(DatasetSpec, texts | objects)
    if not form.files:
        raise invalid([field_error(["file"], "Send at least one file")])
    return submission.accept(spec, Upload(form.folder, form.files))


def _from_json(submission: Submission, body: bytes, folder: Path) -> Resource:
    request = validated(DatasetRequest, parse_json(body))
    if sum(map(bool, (request.records, request.replies, request.sources))) != 1:
        message = "Give one of `records`, `replies` and `sources`, and not empty. Files go as multipart"
        raise invalid([field_error([], message)])
    spec = DatasetSpec(**{name: getattr(request, name) for name in request.model_fields_set - {"records", "replies"}})
    if request.sources:
        return submission.accept(spec)
    if request.records:
        (file := folder / "records.json").write_bytes(to_json(request.records))
    else:
        (file := folder / "replies.json").write_bytes(b"\n".join(map(to_json, request.replies)))
    return submission.accept(spec, Upload(folder, [disk.describe(file)]))


class DatasetQuery(ListQuery):
    kind: DatasetKind | None = None
    """Only datasets of this kind."""


@router.get("", response_model=DatasetList, responses=NOT_FOUND, dependencies=[once_each(DatasetQuery)])
def list_datasets(state: State, project: Project, query: Annotated[DatasetQuery, Query()]) -> Response:
    """The project's datasets, newest first."""
    return lookup.listing(state, project, "datasets", query.kind, query)


@router.get("/{id}", response_model=Dataset, responses=NOT_FOUND)
async def get_dataset(state: State, dataset: Found, wait: Wait) -> Response:
    """A dataset's status and, once it has succeeded, how it was read."""
    return await lookup.answer(state, dataset, wait)


@router.delete("/{id}", status_code=204, responses=documented(404, 409))
def delete_dataset(state: State, dataset: Found) -> None:
    """Delete a dataset and free its storage, unless an unfinished job, a stored model or an alias needs it."""
    lookup.delete(state, dataset)
