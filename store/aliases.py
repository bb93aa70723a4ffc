"""Names that stand for a dataset or job, and remember what they stood for. Changes belong in `Database.write`."""

from collections.abc import Iterable, Sequence

from sqlalchemy import select
from sqlalchemy.orm import Session

from kinfold.store import expiry
from kinfold.store.database import now
from kinfold.store.resources import WITHOUT_JSON
from kinfold.store.tables import Alias, Resource

MOST_MOVES = 100


# In one query, so that the target is never one that the alias has left and that was then deleted.
_WITH_TARGETS = select(Alias, Resource).join(Resource).options(*WITHOUT_JSON)


def target(session: Session, project: str, name: str) -> Resource | None:
    return session.scalar(select(Resource).join(Alias).where(Alias.project == project, Alias.name == name))


def with_target(session: Session, project: str, name: str) -> tuple[Alias, Resource] | None:
    found = session.execute(_WITH_TARGETS.where(Alias.project == project, Alias.name == name)).first()
    return (found[0], found[1]) if found else None


def targets(session: Session, project: str, names: Iterable[str]) -> dict[str, str]:
    query = select(Alias.name, Alias.resource_id).where(Alias.project == project, Alias.name.in_(list(names)))
    return dict(session.execute(query).all())


def after(session: Session, project: str, name: str, limit: int) -> list[tuple[Alias, Resource]]:
    query = _WITH_TARGETS.where(Alias.project == project, Alias.name > name).order_by(Alias.name)
    return [(alias, resource) for alias, resource in session.execute(query.limit(limit))]


def pointing_at(session: Session, resource_id: str) -> Sequence[str]:
    return session.scalars(select(Alias.name).filter_by(resource_id=resource_id).order_by(Alias.name)).all()


def point(session: Session, name: str, resource: Resource, is_published: bool = False) -> Alias:
    move = {"target": resource.id, "since": now(session), "published": is_published}
    if (alias := session.get(Alias, (resource.project, name))) is None:
        alias = Alias(project=resource.project, name=name, resource_id=resource.id, history=[move])
        session.add(alias)
    elif alias.resource_id != resource.id:
        _leave(session, alias)
        alias.resource_id = resource.id
        alias.history = [move, *alias.history][:MOST_MOVES]
    return alias


def remove(session: Session, alias: Alias) -> None:
    _leave(session, alias)
    session.delete(alias)


def _leave(session: Session, alias: Alias) -> None:
    """What has outlived its expiry under the alias must not go at once, or there would be no rolling back."""
    expiry.start_clock(session, session.get_one(Resource, alias.resource_id))
