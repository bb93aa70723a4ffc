"""The routes that change what is not part of a result: labels, expiry, and the sending of a webhook."""

from functools import partial

from anyio import to_thread
from fastapi import APIRouter, Request, Response
from fastapi.responses import JSONResponse
from pydantic import ConfigDict, Field
from sqlalchemy.orm import Session

from kinfold.service.api import lookup
from kinfold.service.api.bodies import body_of, checked_body
from kinfold.service.api.lookup import ANY_CALL, Found
from kinfold.service.api.presenting import present
from kinfold.service.api.problems import Refusal, documented, field_error, invalid
from kinfold.service.api.schemas import Dataset, Job
from kinfold.service.api.state import State
from kinfold.store import expiry, outbox, resources
from kinfold.store.tables import Collection, Resource
from kinfold.worker.runtime import webhooks
from kinfold.worker.specs.base import MOST_LABELS, Lifetime, Name, Schema

router = APIRouter(prefix="/v1", responses=ANY_CALL | documented(404))


class Changes(Schema):
    """What to change of a dataset or job. What is left out stays as it is."""

    model_config = ConfigDict(json_schema_extra={"examples": [{"labels": {"reviewed": "yes", "draft": None}}]})

    labels: dict[Name, Name | None] = Field(default_factory=dict, max_length=2 * MOST_LABELS)
    """Labels to set, or with null to remove. The others stay."""
    expires_in: Lifetime | None = None
    """The seconds until it is deleted, from now or from the end of its work. Null keeps it for good."""


def _change(session: Session, resource: Resource, changes: Changes) -> None:
    labels = {name: value for name, value in (resource.spec["labels"] | changes.labels).items() if value}
    if len(labels) > MOST_LABELS:
        raise invalid([field_error(["labels"], f"That would make {len(labels)} labels, and the most is {MOST_LABELS}")])
    resources.relabel(session, resource, labels)
    if "expires_in" in changes.model_fields_set:
        made = resources.find(session, resource.project, list(resource.result.get("datasets", {}).values()))
        for each in (resource, *made.values()):
            each.spec = each.spec | {"expires_in": changes.expires_in}
            expiry.start_clock(session, each)


async def change(request: Request, state: State, resource: Found) -> Response:
    """Change its labels, or when it expires."""
    changes = await checked_body(request, state.backend.settings, Changes)

    def apply() -> Resource:
        with state.backend.database.write() as session:
            current = lookup.refound(session, resource)
            _change(session, current, changes)
        return current

    return JSONResponse(present(await to_thread.run_sync(apply), state.root_path))


def resend(state: State, resource: Found) -> Response:
    """Send its webhook again, as a new message with a full count of attempts."""
    with state.backend.database.write() as session:
        resource = lookup.refound(session, resource)
        if not resource.spec.get("webhook"):
            raise Refusal(409, "no_webhook", f"{resource.id} was made without a `webhook`.")
        lookup.need_end(resource)
        webhooks.need_allowed(resource.spec["webhook"], state.backend.settings)
        outbox.announce(session, resource)
    return JSONResponse(present(resource, state.root_path))


def _add_routes(collection: Collection, schema: type) -> None:
    what = collection.removesuffix("s")
    path = f"/{collection}/{{id}}"
    add = partial(router.add_api_route, tags=[collection], response_model=schema)
    refusals = documented(400, 408, 413, 415)
    add(path, change, methods=["PATCH"], name=f"change_{what}", responses=refusals, **body_of(Changes))
    add(f"{path}/webhook", resend, methods=["POST"], name=f"resend_{what}_webhook", responses=documented(409))


_add_routes("datasets", Dataset)
_add_routes("jobs", Job)
