"""The routes of jobs."""

from contextlib import suppress
from typing import Annotated, Literal

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import JSONResponse

from kinfold.service.api import lookup
from kinfold.service.api.access import Project
from kinfold.service.api.bodies import json_body, need_room, parse_json, validated
from kinfold.service.api.lookup import ANY_CALL, NOT_FOUND, Found, ListQuery
from kinfold.service.api.parameters import once_each
from kinfold.service.api.presenting import present
from kinfold.service.api.problems import documented
from kinfold.service.api.schemas import Job, JobList, JobSpec
from kinfold.service.api.state import State
from kinfold.service.api.submission import Submitting
from kinfold.service.api.waiting import Wait
from kinfold.store import resources, sweep
from kinfold.store.backend import OUTAGES
from kinfold.worker.jobs.registry import ANALYSES

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=ANY_CALL)


@router.post("", status_code=202, responses=lookup.documented_post(Job))
async def create_job(request: Request, state: State, submission: Submitting, wait: Wait) -> Response:
    """Start an analysis. It may name datasets that are still being read, and then waits for them."""
    body = await json_body(request, state.backend.settings)
    need_room(state.backend.settings)
    job = await to_thread.run_sync(lambda: submission.accept(validated(JobSpec, parse_json(body)).root))
    return await lookup.accepted(request, state, job, wait)


class JobQuery(ListQuery):
    type: Literal[tuple(ANALYSES)] | None = None  # type: ignore[valid-type]
    """Only jobs of this type."""


@router.get("", response_model=JobList, responses=NOT_FOUND, dependencies=[once_each(JobQuery)])
def list_jobs(state: State, project: Project, query: Annotated[JobQuery, Query()]) -> Response:
    """The project's jobs, newest first."""
    return lookup.listing(state, project, "jobs", query.type, query)


@router.get("/{id}", response_model=Job, responses=NOT_FOUND)
async def get_job(state: State, job: Found, wait: Wait) -> Response:
    """A job's status and, once it has succeeded, its summary and the links to its results."""
    return await lookup.answer(state, job, wait)


@router.post("/{id}/cancel", response_model=Job, responses=NOT_FOUND)
def cancel_job(state: State, job: Found) -> Response:
    """Stop a job. One that has already ended is left as it is."""
    with state.backend.database.write() as session:
        job = lookup.refound(session, job)
        resources.cancel(session, job)
    with suppress(*OUTAGES):  # The sweeper will see to it.
        sweep.tidy(state.backend, job.id)
    return JSONResponse(present(job, state.root_path))


@router.delete("/{id}", status_code=204, responses=documented(404, 409))
def delete_job(state: State, job: Found) -> None:
    """Delete a job and its results, stopping it if it has not ended."""
    lookup.delete(state, job)
