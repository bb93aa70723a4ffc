"""The routes that operators and their probes call."""

from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.responses import PlainTextResponse

from kinfold.service.api.access import Caller
from kinfold.service.api.problems import Refusal, documented
from kinfold.service.api.state import State
from kinfold.store import keys
from kinfold.worker.specs.base import Schema

router = APIRouter(tags=["operations"], responses=documented(403, 503))


class Health(Schema):
    """The service is well."""

    status: Literal["ok"]
    """Always `ok`: trouble is answered with a problem."""
    checks: dict[str, bool]
    """The parts that were asked, and that each answered."""


@router.get("/healthz")
async def get_health() -> Health:
    """Whether the API process is alive. Needs no key."""
    return Health(status="ok", checks={"api": True})


@router.get("/readyz")
async def get_readiness(state: State) -> Health:
    """Whether the database, the broker, the storage and at least one worker answer within 3 seconds. Needs no key."""
    checks = await state.readiness.checks()
    if away := [name for name, answers in checks.items() if not answers]:
        raise Refusal(503, "not_ready", f"No answer from: {', '.join(away)}.", {"Retry-After": "1"}, checks=checks)
    return Health(status="ok", checks=checks)


@router.get("/metrics", response_class=PlainTextResponse, responses=documented(401))
def get_metrics(state: State, key: Caller) -> Response:
    """Counts for Prometheus: of the key's project, or of the whole service for a key made with `--metrics`."""
    if key is None or key.project == keys.MONITORING:
        return Response(state.metrics.of_service(), media_type=CONTENT_TYPE_LATEST)
    return Response(state.metrics.of_project(key.project), media_type=CONTENT_TYPE_LATEST)
