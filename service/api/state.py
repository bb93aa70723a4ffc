"""What the routes share."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Request

from kinfold.service.api.metrics import Metrics
from kinfold.service.api.readiness import Readiness
from kinfold.service.api.rendering import Renderer
from kinfold.service.api.waiting import Watcher
from kinfold.store.backend import Backend
from kinfold.worker.runtime.broker import Doorbell, celery_app


@dataclass(frozen=True)
class ServiceState:
    backend: Backend
    doorbell: Doorbell
    watcher: Watcher
    renderer: Renderer
    scorer: Renderer
    metrics: Metrics
    readiness: Readiness

    @property
    def root_path(self) -> str:
        return self.backend.settings.root_path

    @classmethod
    def around(cls, backend: Backend, is_private: bool) -> "ServiceState":
        doorbell = Doorbell(celery_app(backend.settings))
        database = backend.database
        readiness = Readiness(backend, doorbell)
        renderer = Renderer(backend, is_private)
        # Scoring has places of its own among the helper processes, so that it never waits for a report.
        scorer = Renderer(backend, is_private)
        return cls(backend, doorbell, Watcher(database), renderer, scorer, Metrics(database), readiness)


async def _state(request: Request) -> ServiceState:
    state: ServiceState = request.app.state.kinfold
    return state


State = Annotated[ServiceState, Depends(_state)]
