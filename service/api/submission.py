"""Accepting work: make its files durable, commit it with its first step, and only then ring for a worker."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from fastapi import Depends, Header, Request
from sqlalchemy.orm import Session

from kinfold.core.base.errors import InputError
from kinfold.service.api.access import Project
from kinfold.service.api.bodies import canonical, validated
from kinfold.service.api.problems import Refusal
from kinfold.service.api.state import ServiceState, State
from kinfold.store import resources, sweep
from kinfold.store.resources import Demand
from kinfold.store.tables import Resource
from kinfold.worker.runtime import admission, webhooks
from kinfold.worker.runtime.publishing import check_gate
from kinfold.worker.specs.base import Spec


@dataclass(frozen=True)
class Upload:
    folder: Path
    files: list[dict[str, Any]]


@dataclass(frozen=True)
class Submission:
    state: ServiceState
    project: str
    request_id: str
    key: str | None

    def refuse_early(self) -> None:
        """Spares the caller from sending a large body for nothing."""
        with self.state.backend.database.read() as session:
            if not (self.key and resources.find_by_key(session, self.project, "datasets", self.key)):
                self._need_place_in_queue(session)

    def accept(self, spec: Spec, upload: Upload | None = None) -> Resource:
        backend = self.state.backend
        resource = admission.new_resource(spec, self.project, self.request_id, upload.files if upload else ())
        # As sent, without defaults: a seed that is drawn anew must not make a retry differ.
        as_sent = [spec.model_dump(mode="json", exclude_unset=True), resource.files]
        resource.fingerprint = hashlib.sha256(canonical(as_sent)).hexdigest()
        resource.idempotency_key = self.key
        with backend.database.read() as session:
            if earlier := self._earlier(session, resource):
                return earlier
            # An alias counts as it stands at the commit. The cost of reading files does not depend on any.
            meant = self._meant(session, spec)
            demand = self._admit(session, resource, meant, upload) if upload or meant is spec else None
        if upload:
            backend.blobs.put(resources.upload_folder(resource.id), upload.folder)
        try:
            accepted = self._commit(resource, spec, demand)
        except (Refusal, InputError):  # After any other error the commit may have happened, so the files must stay.
            sweep.erase(backend, resource.id)
            raise
        if accepted is not resource:
            sweep.erase(backend, resource.id)
        self.state.doorbell.ring()
        return accepted

    def _meant(self, session: Session, spec: Spec) -> Spec:
        """With ids in the place of aliases."""
        ids = admission.meanings_in(session, self.project, spec)
        return validated(type(spec), spec.model_dump(mode="json", by_alias=True), ids) if ids else spec

    def _admit(self, session: Session, resource: Resource, spec: Spec, upload: Upload | None) -> Demand:
        settings = self.state.backend.settings
        if spec.webhook:
            webhooks.need_allowed(spec.webhook, settings)
        inputs = admission.inputs_of(session, self.project, spec.needs())
        memory = admission.memory_on_offer(session, settings)
        return admission.demand_of(resource, spec, inputs, settings, memory, upload.folder if upload else None)

    def _commit(self, resource: Resource, spec: Spec, demand: Demand | None) -> Resource:
        """What another request can have changed since it was checked is checked again, now that none can."""
        with self.state.backend.database.write() as session:
            if earlier := self._earlier(session, resource):
                return earlier
            self._need_place_in_queue(session)
            meant = self._meant(session, spec)
            if meant is not spec:
                resource.spec = meant.model_dump(mode="json", by_alias=True)
            inputs = admission.inputs_of(session, self.project, meant.needs())
            check_gate(meant, inputs)
            demand = demand or self._admit(session, resource, meant, None)
            resources.add(session, resource, inputs, demand, admission.datasets_in(meant))
        return resource

    def _earlier(self, session: Session, resource: Resource) -> Resource | None:
        earlier = resources.find_by_key(session, self.project, resource.collection, self.key) if self.key else None
        if earlier and earlier.fingerprint != resource.fingerprint:
            detail = (
                f"This Idempotency-Key made {earlier.id} from a different request. Use a new key for a new request."
            )
            raise Refusal(422, "idempotency_key_reused", detail)
        return earlier

    def _need_place_in_queue(self, session: Session) -> None:
        if resources.count_unfinished(session, self.project) >= (limit := self.state.backend.settings.max_queued):
            detail = (
                f"This project has reached its limit of {limit:,} unfinished jobs and datasets. Wait, or cancel some."
            )
            raise Refusal(429, "queue_full", detail, {"Retry-After": "5"})


async def _submission(
    request: Request,
    state: State,
    project: Project,
    idempotency_key: Annotated[
        str | None,
        Header(
            alias="Idempotency-Key",
            max_length=255,
            pattern=r"^[ -~]+$",
            description="Any text unique to this request, such as a UUID. Sending the request again with it returns "
            "what the first one made, and makes nothing new.",
        ),
    ] = None,
) -> Submission:
    return Submission(state, project, request.scope["request_id"], idempotency_key)


Submitting = Annotated[Submission, Depends(_submission)]
