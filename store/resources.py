"""The life of a dataset or job in SQL: added, found, ended and removed. Changes belong in `Database.write`."""

import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import Text, cast, delete, exists, func, select, update
from sqlalchemy.orm import Session, defer

from kinfold.store import outbox
from kinfold.store.tables import UNFINISHED, Collection, Label, Resource, Status, Step, Use

WITHOUT_JSON = (defer(Resource.spec), defer(Resource.result))
"""For what reads only a resource's state: its spec may be megabytes."""
_MEASURED_AT_ONCE = 25


@dataclass(frozen=True)
class Demand:
    """What a step asks of a worker. `memory` is None while it is not known."""

    long: bool = False
    memory: int | None = None


def upload_folder(resource_id: str) -> str:
    return f"{resource_id}/upload"


def add(session: Session, resource: Resource, needs: Iterable[str], demand: Demand) -> None:
    """Store a resource, to run once all that it needs has succeeded."""
    session.add(resource)
    session.flush()
    labels = resource.spec["labels"].items()
    session.add_all(Label(resource_id=resource.id, name=name, value=value) for name, value in labels)
    session.add_all(Use(user_id=resource.id, used_id=used) for used in set(needs))
    queue(session, resource.id, demand)


def queue(session: Session, resource_id: str, demand: Demand) -> None:
    status = "waiting" if _must_wait(session, resource_id) else "ready"
    session.add(Step(resource_id=resource_id, position=0, kind="run", status=status, share=1.0, **vars(demand)))


def find(session: Session, project: str, ids: Iterable[str]) -> dict[str, Resource]:
    found = session.scalars(select(Resource).where(Resource.id.in_(list(ids))))
    return {resource.id: resource for resource in found if resource.project == project}


def find_by_key(session: Session, project: str, collection: Collection, key: str) -> Resource | None:
    return session.scalar(select(Resource).filter_by(project=project, collection=collection, idempotency_key=key))


def newest(
    session: Session, equal: Mapping[str, str], labels: Iterable[tuple[str, str]], before: str | None, limit: int
) -> Sequence[str]:
    """The ids of those whose columns have the values in `equal` and that carry all the labels."""
    query = select(Resource.id).filter_by(**equal).order_by(Resource.id.desc()).limit(limit)
    for name, value in labels:
        query = query.where(exists().where(Label.resource_id == Resource.id, Label.name == name, Label.value == value))
    return session.scalars(query.where(Resource.id < before) if before else query).all()


def first_within(session: Session, ids: Sequence[str], characters: int) -> Sequence[str]:
    """As many of the first ids as have this much JSON together, and at least one. None of it is loaded."""
    size = func.length(cast(Resource.spec, Text)) + func.length(cast(Resource.result, Text))
    for start in range(0, len(ids), _MEASURED_AT_ONCE):
        batch = ids[start : start + _MEASURED_AT_ONCE]
        sizes = dict(session.execute(select(Resource.id, size).where(Resource.id.in_(batch))).all())
        for position, id_ in enumerate(batch, start):
            characters -= sizes.get(id_, 0)
            if characters < 0:
                return ids[: max(position, 1)]
    return ids


def unfinished(session: Session, ids: Iterable[str]) -> set[str]:
    statuses = session.execute(select(Resource.id, Resource.status).where(Resource.id.in_(list(ids))))
    return {id_ for id_, status in statuses if status in UNFINISHED}


def count_unfinished(session: Session, project: str) -> int:
    query = select(func.count()).where(Resource.project == project, Resource.status.in_(UNFINISHED))
    return session.scalars(query).one()


def users(session: Session, resource_id: str) -> Sequence[Resource]:
    query = select(Resource).join(Use, Use.user_id == Resource.id).where(Use.used_id == resource_id)
    return session.scalars(query.options(*WITHOUT_JSON).order_by(Resource.id)).all()


def used(session: Session, user_ids: Iterable[str]) -> Sequence[Resource]:
    query = select(Resource).join(Use, Use.used_id == Resource.id).where(Use.user_id.in_(list(user_ids)))
    return session.scalars(query).all()


def succeed(session: Session, resource: Resource, keeps: Iterable[str]) -> None:
    """`keeps` cannot be deleted while this resource exists."""
    resource.fraction = 1.0
    _end(session, resource, "succeeded")
    session.add_all(Use(user_id=resource.id, used_id=kept) for kept in set(keeps))
    for user in users(session, resource.id):
        if not _must_wait(session, user.id):
            session.execute(update(Step).filter_by(resource_id=user.id, status="waiting").values(status="ready"))


def fail(session: Session, resource: Resource, code: str, message: str) -> None:
    resource.error = {"code": code, "message": message}
    _end(session, resource, "failed")
    _fail_users(session, resource)


def cancel(session: Session, resource: Resource) -> None:
    if resource.status in UNFINISHED:
        _end(session, resource, "cancelled")
        _fail_users(session, resource)


def why_unusable(resource: Resource, needed: Resource | None = None) -> str:
    """What to tell a job that needs a resource which failed or was cancelled, perhaps by way of `needed`."""
    ending = f"failed: {resource.error['message']}" if resource.error else "was cancelled."
    way = f"{_named(needed)}, which depends on " if needed and needed is not resource else ""
    return f"This needs {way}{_named(resource)}, which {ending}"


def _named(resource: Resource) -> str:
    return f"the {resource.collection.removesuffix('s')} {resource.id}"


def _fail_users(session: Session, cause: Resource) -> None:
    """All that waits for it, however long the chain."""
    ended = [cause]
    while ended:
        needed = ended.pop()
        for user in users(session, needed.id):
            if user.status in UNFINISHED:
                user.error = {"code": "dependency_failed", "message": why_unusable(cause, needed)}
                _end(session, user, "failed")
                ended.append(user)


def _end(session: Session, resource: Resource, status: Status) -> None:
    """Without its steps, no attempt that is still running can commit."""
    resource.status, resource.stage, resource.finished_at = status, status, time.time()
    session.execute(delete(Step).filter_by(resource_id=resource.id))
    session.execute(delete(Use).filter_by(user_id=resource.id))
    outbox.announce(session, resource)


def _must_wait(session: Session, resource_id: str) -> bool:
    needed = select(Resource.status).join(Use, Use.used_id == Resource.id).where(Use.user_id == resource_id)
    return any(status != "succeeded" for status in session.scalars(needed))
