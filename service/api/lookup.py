"""What the routes of datasets and of jobs do alike: find one, wait for it, list them, delete one."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Depends, Path, Request
from fastapi.responses import JSONResponse
from pydantic import AfterValidator, BeforeValidator, Field, StringConstraints
from sqlalchemy.orm import Session

from kinfold.core.base.errors import quoted
from kinfold.service.api.access import Project
from kinfold.service.api.presenting import present, url_of
from kinfold.service.api.problems import Refusal, documented
from kinfold.service.api.state import ServiceState, State
from kinfold.store import aliases, resources, sweep
from kinfold.store.backend import OUTAGES
from kinfold.store.tables import UNFINISHED, Collection, Resource, Status
from kinfold.worker.specs.base import ResourceId, Schema

# The server's own plain text. Without `content`, every error that a generated client knows is a problem document.
_UNREADABLE = {"description": "The request is not HTTP, or its URL is too long."}
ANY_CALL = {400: _UNREADABLE} | documented(401, 403, 422, 503)
NOT_FOUND = documented(404)
_PAGE_CHARACTERS = 4 * 10**6


def find(session: Session, project: str, collection: Collection | None, id_: str) -> Resource:
    """By id or `@name`. Another project's resource is answered exactly as one that does not exist."""
    is_alias = id_.startswith("@")
    if not id_.isprintable():
        resource = None
    elif is_alias:
        resource = aliases.target(session, project, id_[1:])
    else:
        resource = resources.find(session, project, [id_]).get(id_)
    if resource is None or collection not in (None, resource.collection):
        what = collection.removesuffix("s") if collection else "job or dataset"
        way, hint = ("alias", "GET /v1/aliases lists them") if is_alias else ("id", "It may have been deleted")
        raise Refusal(404, "not_found", f"There is no {what} with the {way} {quoted([id_])}. {hint}.")
    return resource


def need_end(resource: Resource) -> None:
    if resource.status in UNFINISHED:
        raise Refusal(409, "not_finished", f"{resource.id} is {resource.status}. Wait for it with `Prefer: wait=60`.")


def need_result(resource: Resource) -> str:
    """Its blob folder."""
    need_end(resource)
    if resource.output is None:
        reason = resource.error["message"] if resource.error else "It was cancelled."
        raise Refusal(409, "no_result", f"{resource.id} has no result. {reason}")
    return resource.output


def refound(session: Session, resource: Resource) -> Resource:
    return find(session, resource.project, resource.collection, resource.id)


def _found(
    request: Request,
    state: State,
    project: Project,
    id: Annotated[str, Path(description="The id that POST gave, or `@` and an alias.")],
) -> Resource:
    collection: Collection = request.scope["route"].path.split("/")[2]  # /v1/<collection>/{id}
    with state.backend.database.read() as session:
        return find(session, project, collection, id)


Found = Annotated[Resource, Depends(_found)]
"""The dataset or job that the path names."""


async def answer(state: ServiceState, resource: Resource, wait: int) -> JSONResponse:
    def reload() -> Resource:
        with suppress(*OUTAGES), state.backend.database.read() as session:
            return refound(session, resource)
        return resource

    if wait and resource.status in UNFINISHED:
        await state.watcher.until_ended(resource, wait)
        resource = await to_thread.run_sync(reload)
    headers = {"Preference-Applied": f"wait={wait}"} if wait else None
    return JSONResponse(present(resource, state.root_path), headers=headers)


async def accepted(request: Request, state: ServiceState, resource: Resource, wait: int) -> JSONResponse:
    request.scope["created_id"] = resource.id
    response = await answer(state, resource, wait)
    response.status_code = 202
    response.headers["Location"] = url_of(resource, state.root_path)
    return response


def documented_post(model: type) -> dict[int | str, dict[str, Any]]:
    location = {"description": "Where to GET it.", "schema": {"type": "string"}}
    description = "Accepted and stored. `status` says whether the work has ended, and how."
    ours = {"model": model, "description": description, "headers": {"Location": location}}
    return {202: ours, **documented(400, 404, 408, 413, 415, 429, 507)}


LabelFilter = Annotated[str, StringConstraints(max_length=601, pattern=r"^[^\x00=]+=[^\x00]+$")]


def _in_utc_unless_told(moment: datetime) -> datetime:
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _in_iso_form(given: object) -> object:
    """pydantic would take `2026` for seconds since 1970."""
    if isinstance(given, str) and not re.match(r"\d{4}-", given):
        raise ValueError("Write a date such as 2026-03-01, or a time such as 2026-03-01T06:00:00Z")
    return given


Moment = Annotated[datetime, BeforeValidator(_in_iso_form), AfterValidator(_in_utc_unless_told)]


class ListQuery(Schema):
    status: Status | None = None
    """Only those with this status."""
    label: list[LabelFilter] = Field(default=[], max_length=32)
    """Only those with this label, written `name=value`. Repeat it to ask for several labels at once."""
    created_after: Moment | None = None
    """Only those made at this time or later: `2026-03-01T06:00:00Z`, or a date for its start. UTC unless it says."""
    created_before: Moment | None = None
    """Only those made before this time or date."""
    dataset: ResourceId | None = None
    """Only those whose spec names this dataset, even if it has since been deleted."""
    limit: int = Field(default=50, ge=1, le=500)
    """The most items on a page. It has fewer where they are large, so follow `next` until it is null."""
    cursor: ResourceId | None = None
    """The `next` of the previous page."""


def listing(
    state: ServiceState, project: str, collection: Collection, type_: str | None, query: ListQuery
) -> JSONResponse:
    wanted = {"project": project, "collection": collection, "type": type_, "status": query.status}
    with state.backend.database.read() as session:
        is_alias = query.dataset and query.dataset.startswith("@")
        criteria = resources.Criteria(
            equal={column: value for column, value in wanted.items() if value},
            labels=[label.partition("=")[::2] for label in query.label],
            since=_seconds(query.created_after),
            until=_seconds(query.created_before),
            dataset=find(session, project, "datasets", str(query.dataset)).id if is_alias else query.dataset,
        )
        ids = resources.newest(session, criteria, query.cursor, query.limit + 1)
        page = resources.first_within(session, ids[: query.limit], _PAGE_CHARACTERS)
        found = resources.find(session, project, page)
    items = [present(found[id_], state.root_path) for id_ in page if id_ in found]
    return JSONResponse({"items": items, "next": page[-1] if len(ids) > len(page) else None})


def _seconds(moment: datetime | None) -> float | None:
    """`created_at` is shown rounded to a microsecond, and must compare as it is shown."""
    return moment.timestamp() - 5e-7 if moment else None


def delete(state: ServiceState, resource: Resource) -> None:
    with state.backend.database.write() as session:
        names = [f"@{name}" for name in aliases.pointing_at(session, resource.id)]
        if users := names + [user.id for user in resources.users(session, resource.id)]:
            advice = "Move or delete the alias first" if names else "Delete those first, or let unfinished ones end"
            detail = f"{resource.id} is needed by {quoted(users)}. {advice}."
            raise Refusal(409, "in_use", detail, used_by=users)
        session.delete(refound(session, resource))
    with suppress(*OUTAGES):  # The sweeper will see to it.
        sweep.erase(state.backend, resource.id)
