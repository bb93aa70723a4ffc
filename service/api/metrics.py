"""Prometheus metrics: the requests of this process, and the state of the service as SQL has it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select, true
from sqlalchemy.orm import Session

from kinfold.store import steps
from kinfold.store.backend import OUTAGES
from kinfold.store.database import Database
from kinfold.store.tables import Delivery, Resource, Step


class Metrics:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._registry = registry = CollectorRegistry()
        labels = ["method", "route"]
        self._requests = Counter("kinfold_http_requests", "Requests answered.", [*labels, "status"], registry=registry)
        self._seconds = Histogram("kinfold_http_request_seconds", "Time to answer.", labels, registry=registry)
        ProcessCollector(registry=registry)
        registry.register(_StateCollector(database, None))

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def of_service(self) -> bytes:
        return generate_latest(self._registry)

    def of_project(self, project: str) -> bytes:
        """Without the requests, which are every project's."""
        registry = CollectorRegistry()
        registry.register(_StateCollector(self._database, project))
        return generate_latest(registry)


@dataclass(eq=False)
class _StateCollector(Collector):
    database: Database
    project: str | None

    def collect(self) -> Iterable[GaugeMetricFamily]:
        with suppress(*OUTAGES), self.database.read() as session:
            return list(_gauges(session, self.project))
        return []


def _gauges(session: Session, project: str | None) -> Iterator[GaugeMetricFamily]:
    """Of one project, or of all."""
    is_shown = true() if project is None else Resource.project == project
    for collection, label in (("jobs", "type"), ("datasets", "kind")):
        gauge = GaugeMetricFamily(f"kinfold_{collection}", f"Stored {collection}.", labels=[label, "status"])
        counts = select(Resource.type, Resource.status, func.count()).filter_by(collection=collection).where(is_shown)
        for type_, status, count in session.execute(counts.group_by(Resource.type, Resource.status)):
            gauge.add_metric([type_, status], count)
        yield gauge
    oldest = session.scalar(select(func.min(Resource.created_at)).filter_by(status="queued").where(is_shown))
    own_steps = select(func.count()).select_from(Step).join(Resource).where(is_shown)
    ready = session.scalar(own_steps.where(Step.status == "ready"))
    running = session.scalar(own_steps.where(Step.status == "running"))
    webhooks = select(func.count(Delivery.id)).where(true() if project is None else Delivery.project == project)
    for name, meaning, value in (
        ("workers", "Live workers.", len(steps.live_workers(session))),
        ("steps_ready", "Steps that wait for a worker.", ready),
        ("steps_running", "Steps that workers have claimed.", running),
        ("oldest_queued_seconds", "Age of the oldest work not yet started.", time.time() - oldest if oldest else 0),
        ("webhooks_pending", "Webhooks not yet delivered.", session.scalar(webhooks)),
    ):
        yield GaugeMetricFamily(f"kinfold_{name}", meaning, value)
