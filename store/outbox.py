"""Webhooks waiting to be sent. Each is written in the transaction that ends its job, so none is lost."""

import base64
import hmac
from collections.abc import Sequence
from datetime import UTC, datetime

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from kinfold.store.database import now
from kinfold.store.tables import Delivery, Installation, Resource, new_id

MOST_ATTEMPTS = 15


def announce(session: Session, resource: Resource) -> None:
    if not (url := resource.spec.get("webhook")):
        return
    data = {
        "id": resource.id,
        "url": f"/v1/{resource.collection}/{resource.id}",
        "status": resource.status,
        "labels": resource.spec["labels"],
        "passed": resource.result.get("passed"),
        "error": resource.error,
    }
    event = f"{resource.collection.removesuffix('s')}.{resource.status}"
    payload = {"type": event, "timestamp": datetime.now(UTC).isoformat(), "data": data}
    session.add(Delivery(id=new_id("msg"), project=resource.project, url=url, payload=payload, due_at=now(session)))


def due(session: Session, limit: int) -> Sequence[Delivery]:
    query = select(Delivery).where(Delivery.due_at <= now(session)).order_by(Delivery.due_at)
    return session.scalars(query.limit(limit)).all()


def take(session: Session, limit: int, seconds: float) -> Sequence[Delivery]:
    """Deliveries that are due, hidden from other workers for as long as an attempt can last."""
    deliveries = due(session, limit)
    for delivery in deliveries:
        delivery.attempts += 1
        delivery.due_at = now(session) + seconds
    return deliveries


def postpone(session: Session, delivery: Delivery, first_delay: float, at_least: float) -> None:
    """The delay doubles with each attempt."""
    if stored := session.get(Delivery, delivery.id):
        stored.due_at = now(session) + max(first_delay * 2 ** (delivery.attempts - 1), at_least)


def remove(session: Session, delivery: Delivery) -> None:
    session.execute(delete(Delivery).filter_by(id=delivery.id))


def signing_secret(session: Session, project: str) -> str:
    """Each project has its own, so that none can have a message signed for another's receiver."""
    root = session.scalars(select(Installation.secret)).one()
    return "whsec_" + base64.b64encode(hmac.digest(root.encode(), project.encode(), "sha256")).decode()
