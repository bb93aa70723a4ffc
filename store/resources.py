"""The life of a dataset or job in SQL: added, found, ended and removed. Changes belong in `Database.write`."""

import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Text, cast, delete, exists, func, select, update
from sqlalchemy.orm import Session, defer

from kinfold.store import expiry, outbox
from kinfold.store.tables import UNFINISHED, Collection, Label, Mention, Resource, Status, Step, Use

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


def add(
    session: Session, resource: Resource, needs: Iterable[str], demand: Demand, datasets: Iterable[str] = ()
) -> None:
    """Store a resource, to run once all that it needs has succeeded. `datasets` are those that its spec names."""
    session.add(resource)
    session.flush()
    _label(session, resource)
    _link(session, resource.id, needs, datasets)
    queue(session, resource.id, demand)


def _label(session: Session, resource: Resource) -> None:
    labels = resource.spec["labels"].items()
    session.add_all(Label(resource_id=resource.id, name=name, value=value) for name, value in labels)


def _link(session: Session, resource_id: str, needs: Iterable[str], datasets: Iterable[str]) -> None:
    session.add_all(Use(user_id=resource_id, used_id=used) for used in set(needs))
    session.add_all(Mention(resource_id=resource_id, dataset_id=dataset) for dataset in set(datasets))


def relabel(session: Session, resource: Resource, labels: Mapping[str, str]) -> None:
    resource.spec = resource.spec | {"labels": labels}
    session.execute(delete(Label).filter_by(resource_id=resource.id))
    _label(session, resource)


def relink(session: Session, resource_id: str, needs: Iterable[str], datasets: Iterable[str]) -> None:
    """For unfinished work whose spec has been completed."""
    session.execute(delete(Use).filter_by(user_id=resource_id))
    session.execute(delete(Mention).filter_by(resource_id=resource_id))
    _link(session, resource_id, needs, datasets)


def queue(session: Session, resource_id: str, demand: Demand) -> None:
    status = "waiting" if _must_wait(session, resource_id) else "ready"
    session.add(Step(resource_id=resource_id, position=0, kind="run", status=status, share=1.0, **vars(demand)))


def find(session: Session, project: str, ids: Iterable[str]) -> dict[str, Resource]:
    found = session.scalars(select(Resource).where(Resource.id.in_(list(ids))))
    return {resource.id: resource for resource in found if resource.project == project}


def find_by_key(session: Session, project: str, collection: Collection, key: str) -> Resource | None:
    return session.scalar(select(Resource).filter_by(project=project, collection=collection, idempotency_key=key))


@dataclass(frozen=True)
class Criteria:
    """Columns have the values in `equal`. It was made from `since` and before `until`, and its spec names `dataset`."""

    equal: Mapping[str, str]
    labels: Sequence[tuple[str, str]] = ()
    since: float | None = None
    until: float | None = None
    dataset: str | None = None

    def conditions(self) -> Iterator[ColumnElement[bool]]:
        for name, value in self.labels:
            yield exists().where(Label.resource_id == Resource.id, Label.name == name, Label.value == value)
        if self.since is not None:
            yield Resource.created_at >= self.since
        if self.until is not None:
            yield Resource.created_at < self.until
        if self.dataset:
            yield Resource.id.in_(select(Mention.resource_id).filter_by(dataset_id=self.dataset))


def newest(session: Session, criteria: Criteria, before: str | None, limit: int) -> Sequence[str]:
    query = select(Resource.id).filter_by(**criteria.equal).where(*criteria.conditions())
    query = query.order_by(Resource.id.desc()).limit(limit)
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


def existing(session: Session, ids: Iterable[str]) -> set[str]:
    return set(session.scalars(select(Resource.id).where(Resource.id.in_(list(ids)))))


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
    resource.status = resource.stage = status
    resource.finished_at = time.time()
    session.execute(delete(Step).filter_by(resource_id=resource.id))
    session.execute(delete(Use).filter_by(user_id=resource.id))
    expiry.start_clock(session, resource)
    outbox.announce(session, resource)


def _must_wait(session: Session, resource_id: str) -> bool:
    needed = select(Resource.status).join(Use, Use.used_id == Resource.id).where(Use.user_id == resource_id)
    return any(status != "succeeded" for status in session.scalars(needed))
