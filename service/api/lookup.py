"""What the routes of datasets and of jobs do alike: find one, wait for it, list them, delete one."""

from contextlib import suppress
from typing import Annotated, Any

from anyio import to_thread
from fastapi import Depends, Path, Request
from fastapi.responses import JSONResponse
from pydantic import Field, StringConstraints
from sqlalchemy.orm import Session

from kinfold.core.base.errors import quoted
from kinfold.service.api.access import Project
from kinfold.service.api.presenting import present, url_of
from kinfold.service.api.problems import Refusal, documented
from kinfold.service.api.state import ServiceState, State
from kinfold.store import resources, sweep
from kinfold.store.backend import OUTAGES
from kinfold.store.tables import UNFINISHED, Collection, Resource, Status
from kinfold.worker.specs.base import ResourceId, Schema

ANY_CALL = documented(401, 403, 422, 503)
NOT_FOUND = documented(404)
_PAGE_CHARACTERS = 4 * 10**6


def _find(session: Session, project: str, collection: Collection, id_: str) -> Resource:
    """Another project's resource is answered exactly as one that does not exist."""
    resource = resources.find(session, project, [id_] if id_.isprintable() else []).get(id_)
    if resource is None or resource.collection != collection:
        what = collection.removesuffix("s")
        raise Refusal(404, "not_found", f"There is no {what} with the id {quoted([id_])}. It may have been deleted.")
    return resource


def refound(session: Session, resource: Resource) -> Resource:
    return _find(session, resource.project, resource.collection, resource.id)


def _finder(collection: Collection) -> Any:
    def find(
        state: State, project: Project, id: Annotated[str, Path(description="The id that POST gave.")]
    ) -> Resource:
        with state.backend.database.read() as session:
            return _find(session, project, collection, id)

    return Depends(find)


FIND: dict[Collection, Any] = {"datasets": _finder("datasets"), "jobs": _finder("jobs")}
FoundDataset = Annotated[Resource, FIND["datasets"]]
FoundJob = Annotated[Resource, FIND["jobs"]]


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
    response.status_code, response.headers["Location"] = 202, url_of(resource, state.root_path)
    return response


def documented_post(model: type) -> dict[int | str, dict[str, Any]]:
    location = {"description": "Where to GET it.", "schema": {"type": "string"}}
    description = "Accepted and stored. `status` says whether the work has ended, and how."
    ours = {"model": model, "description": description, "headers": {"Location": location}}
    return {202: ours, **documented(400, 404, 408, 413, 415, 429, 507)}


LabelFilter = Annotated[str, StringConstraints(max_length=601, pattern=r"^[^\x00=]+=[^\x00]+$")]


class ListQuery(Schema):
    status: Status | None = None
    """Only those with this status."""
    label: list[LabelFilter] = Field(default=[], max_length=32)
    """Only those with this label, written `name=value`. Repeat it to ask for several labels at once."""
    limit: int = Field(default=50, ge=1, le=500)
    """The most items on a page. It has fewer where they are large, so follow `next` until it is null."""
    cursor: ResourceId | None = None
    """The `next` of the previous page."""


def listing(
    state: ServiceState, project: str, collection: Collection, type_: str | None, query: ListQuery
) -> JSONResponse:
    wanted = {"project": project, "collection": collection, "type": type_, "status": query.status}
    equal = {column: value for column, value in wanted.items() if value}
    labels = [label.partition("=")[::2] for label in query.label]
    with state.backend.database.read() as session:
        ids = resources.newest(session, equal, labels, query.cursor, query.limit + 1)
        page = resources.first_within(session, ids[: query.limit], _PAGE_CHARACTERS)
        found = resources.find(session, project, page)
    items = [present(found[id_], state.root_path) for id_ in page if id_ in found]
    return JSONResponse({"items": items, "next": page[-1] if len(ids) > len(page) else None})


def delete(state: ServiceState, resource: Resource) -> None:
    with state.backend.database.write() as session:
        if users := [user.id for user in resources.users(session, resource.id)]:
            detail = f"{resource.id} is needed by {quoted(users)}. Delete those first, or let unfinished ones end."
            raise Refusal(409, "in_use", detail, used_by=users)
        session.delete(refound(session, resource))
    with suppress(*OUTAGES):  # The sweeper will see to it.
        sweep.erase(state.backend, resource.id)
