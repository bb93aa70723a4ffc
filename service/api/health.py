"""The routes that operators and their probes call."""

import logging
from collections.abc import Callable
from typing import Literal

from fastapi import APIRouter, Response
from prometheus_client import CONTENT_TYPE_LATEST
from starlette.responses import PlainTextResponse

from kinfold.service.api.access import AUTHORIZED
from kinfold.service.api.problems import Refusal, documented
from kinfold.service.api.state import ServiceState, State
from kinfold.store import steps
from kinfold.worker.specs.base import Schema

router = APIRouter(tags=["operations"], responses=documented(403, 503))
log = logging.getLogger(__name__)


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
def get_readiness(state: State) -> Health:
    """Whether the database, the broker, the storage and at least one worker answer. Needs no key."""
    workers: list[object] = []
    checks = {
        "database": _answers(lambda: workers.extend(_live_workers(state))),
        "broker": _answers(state.doorbell.check),
        "storage": _answers(state.backend.blobs.check),
        "worker": bool(workers),
    }
    if away := [name for name, answers in checks.items() if not answers]:
        raise Refusal(503, "not_ready", f"No answer from: {', '.join(away)}.", {"Retry-After": "1"}, checks=checks)
    return Health(status="ok", checks=checks)


def _live_workers(state: ServiceState) -> list[object]:
    with state.backend.database.read() as session:
        return list(steps.live_workers(session))


def _answers(check: Callable[[], None]) -> bool:
    try:
        check()
    except Exception as error:  # The reason may name hosts, so it goes to the log and not to the caller.
        log.warning("Not ready: %s", error)
        return False
    return True


@router.get("/metrics", dependencies=[AUTHORIZED], response_class=PlainTextResponse, responses=documented(401))
def get_metrics(state: State) -> Response:
    """Counts for Prometheus, summed over all projects."""
    return Response(state.metrics.text(), media_type=CONTENT_TYPE_LATEST)
