"""Prometheus metrics: the requests of this process, and the state of the whole service as SQL has it."""

import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector
from sqlalchemy import func, select
from sqlalchemy.orm import Session

from kinfold.store import steps
from kinfold.store.backend import OUTAGES
from kinfold.store.database import Database
from kinfold.store.tables import Delivery, Resource, Step


class Metrics:
    def __init__(self, database: Database) -> None:
        self._registry = registry = CollectorRegistry()
        labels = ["method", "route"]
        self._requests = Counter("kinfold_http_requests", "Requests answered.", [*labels, "status"], registry=registry)
        self._seconds = Histogram("kinfold_http_request_seconds", "Time to answer.", labels, registry=registry)
        ProcessCollector(registry=registry)
        registry.register(_StateCollector(database))

    def count(self, method: str, route: str, status: int, seconds: float) -> None:
        self._requests.labels(method, route, status).inc()
        self._seconds.labels(method, route).observe(seconds)

    def text(self) -> bytes:
        return generate_latest(self._registry)


@dataclass(eq=False)
class _StateCollector(Collector):
    database: Database

    def collect(self) -> Iterable[GaugeMetricFamily]:
        with suppress(*OUTAGES), self.database.read() as session:
            return list(_gauges(session))
        return []


def _gauges(session: Session) -> Iterator[GaugeMetricFamily]:
    for collection, label in (("jobs", "type"), ("datasets", "kind")):
        gauge = GaugeMetricFamily(f"kinfold_{collection}", f"Stored {collection}.", labels=[label, "status"])
        counts = select(Resource.type, Resource.status, func.count()).filter_by(collection=collection)
        for type_, status, count in session.execute(counts.group_by(Resource.type, Resource.status)):
            gauge.add_metric([type_, status], count)
        yield gauge
    oldest = session.scalar(select(func.min(Resource.created_at)).filter_by(status="queued"))
    running = session.scalar(select(func.count()).where(Step.status == "running"))
    for name, meaning, value in (
        ("workers", "Live workers.", len(steps.live_workers(session))),
        ("steps_ready", "Steps that wait for a worker.", steps.count_ready(session)),
        ("steps_running", "Steps that workers have claimed.", running),
        ("oldest_queued_seconds", "Age of the oldest work not yet started.", time.time() - oldest if oldest else 0),
        ("webhooks_pending", "Webhooks not yet delivered.", session.scalar(select(func.count(Delivery.id)))),
    ):
        yield GaugeMetricFamily(f"kinfold_{name}", meaning, value)
