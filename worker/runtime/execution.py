"""One attempt at one step: gather its inputs, run the analysis, store the output, and commit if it still stands."""

import logging
import shutil
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TypeVar

from polars.exceptions import PanicException
from sqlalchemy.orm import Session

from kinfold.core.base.errors import InputError
from kinfold.core.base.shares import Share
from kinfold.core.base.workspace import Workspace
from kinfold.store import disk, resources, steps, sweep
from kinfold.store.backend import OUTAGES, Backend
from kinfold.store.resources import Demand, upload_folder
from kinfold.store.steps import Attempt, Capacity
from kinfold.store.tables import Resource, Step
from kinfold.worker.analysis import Context, Cost, NewDataset, Result, Shards, Tables
from kinfold.worker.datasets.run import DatasetSpec
from kinfold.worker.jobs.fit import best_of
from kinfold.worker.jobs.fit.spec import FitSpec
from kinfold.worker.methods import ModelSpec
from kinfold.worker.runtime import admission, results
from kinfold.worker.runtime.cache import ArrayCache, owners_among
from kinfold.worker.runtime.publishing import publish
from kinfold.worker.runtime.threads import ThreadShare
from kinfold.worker.specs.base import Publication, Spec
from kinfold.worker.views.findings import Outcome
from kinfold.worker.views.tables import write_tables

T = TypeVar("T")
_REPORT_SECONDS = 0.5
_SHARE_SECONDS = 0.05
_RETRY_SECONDS = 1
_PASSED_ON = ("labels", "expires_in")
"""From a job to the datasets that it makes."""
log = logging.getLogger(__name__)


class Superseded(BaseException):
    """The job has ended, or the step was given to another attempt. No `except Exception` in an analysis stops this."""


@dataclass
class Execution:
    backend: Backend
    capacity: Capacity
    threads: ThreadShare
    step: Step
    resource: Resource
    _held: ExitStack = field(default_factory=ExitStack)
    _reported_at: float = field(default_factory=time.monotonic)
    _shared_at: float = 0

    @property
    def attempt(self) -> Attempt:
        return Attempt.latest(self.step)

    def run(self) -> None:
        self.threads.adjust()
        is_plain = False
        with suppress(Superseded):
            try:
                with self._held:
                    self._work()
                is_plain = self.step.kind != "combine" and self.step.attempt == 1
            except (Exception, PanicException) as error:  # A panic in polars is no Exception.
                self._fail(error)
        if not is_plain:
            with suppress(*OUTAGES):  # The sweeper will see to it.
                sweep.tidy(self.backend, self.resource.id)

    def _work(self) -> None:
        analysis = admission.analysis_of(self.resource.collection, self.resource.type)
        spec = analysis.spec.model_validate(self.resource.spec)
        inputs, earlier = self._patiently(lambda: self._look_up(spec))
        if isinstance(spec, FitSpec) and spec.best_of:
            self._choose_model(spec, inputs[spec.best_of], inputs)
            return
        if not self._may_start(spec, inputs):
            return
        context = self._context(inputs, earlier)
        outcome: Result | Shards | Tables
        if self.step.kind == "run" or analysis.sharding is None:
            outcome = analysis.run(spec, context)
        elif self.step.kind == "shard":
            outcome = analysis.sharding.shard(spec, context, self._patiently(self._share))
        else:
            outcome = analysis.sharding.combine(spec, context, [self._tables(name) for name in earlier[1:]])
        self._conclude(outcome, inputs, context.output)

    def _look_up(self, spec: Spec) -> tuple[dict[str, Resource], list[str]]:
        with self.backend.database.read() as session:
            inputs = admission.inputs_of(session, self.resource.project, spec.needs())
            return inputs, steps.outputs(session, self.resource.id)

    def _choose_model(self, spec: FitSpec, validation: Resource, inputs: Mapping[str, Resource]) -> None:
        """The step then goes back, to be assessed and run as if that model had been named."""
        choice = best_of.choose(spec, Outcome({"spec": validation.spec}, self._local(str(validation.output))))
        model = ModelSpec.model_validate(validation.spec["models"][choice.model])
        chosen = best_of.with_model(spec, model, admission.as_inputs(inputs))

        def complete(session: Session, step: Step) -> None:
            resource = session.get_one(Resource, self.resource.id)
            resource.spec = resource.spec | chosen.model_dump(mode="json", include={"given_model", "data"})
            resource.result = {"choice": choice.model_dump()}
            needs = admission.inputs_of(session, resource.project, chosen.needs())
            resources.relink(session, resource.id, needs, admission.datasets_in(chosen))
            steps.hand_back(step)

        self._commit(complete)

    def _share(self) -> Share:
        with self.backend.database.read() as session:
            return Share(self.step.position - 1, steps.count_shards(session, self.resource.id))

    def _may_start(self, spec: Spec, inputs: Mapping[str, Resource]) -> bool:
        """Work that waited for its inputs was claimed unseen, so it goes back to be claimed for what it is."""
        if self.step.memory is not None and self.step.memory <= self.capacity.memory:
            return True
        memory = self._patiently(self._memory_on_offer)
        admission.demand_for(Cost(self.step.memory or 0), self.resource, self.backend.settings, memory)
        uploaded = self._local(upload_folder(self.resource.id)) if self.resource.files else None
        demand = admission.demand_of(self.resource, spec, inputs, self.backend.settings, memory, uploaded)

        def requeue(session: Session, step: Step) -> None:
            steps.ask_for(step, demand)
            steps.hand_back(step)

        self._commit(requeue)
        return False

    def _reserve(self, cost: Cost) -> None:
        fits_here = cost.memory <= self.capacity.memory
        memory = self.capacity.memory if fits_here else self._patiently(self._memory_on_offer)
        demand = admission.demand_for(cost, self.resource, self.backend.settings, memory)
        if not self._commit(lambda session, step: steps.enlarge(session, step, self.capacity, demand)):
            raise Superseded

    def _memory_on_offer(self) -> int:
        with self.backend.database.read() as session:
            return max(self.capacity.memory, admission.memory_on_offer(session, self.backend.settings))

    def _context(self, inputs: Mapping[str, Resource], earlier: list[str]) -> Context:
        output = self._scratch()
        uploaded = self._local(upload_folder(self.resource.id)) if self.resource.files else output
        return Context(
            inputs=admission.as_inputs(inputs),
            folder=cache(lambda id_: self._local(str(inputs[id_].output))),
            workspace=Workspace(self._progress, ArrayCache(self.backend, owners_among(self.resource, inputs))),
            output=output,
            prepared=self._local(earlier[0]) if earlier else output,
            uploads=[uploaded / file["name"] for file in self.resource.files],
            shard_operations=self.backend.settings.shard_operations,
            reserve=self._reserve,
        )

    def _scratch(self) -> Path:
        return self._held.enter_context(self.backend.draft())

    def _local(self, name: str) -> Path:
        return self._patiently(lambda: self._held.enter_context(self.backend.blobs.local(name)))

    def _tables(self, name: str) -> Tables:
        def read() -> Tables:
            with self.backend.blobs.local(name) as folder:
                return results.read_tables(folder)

        return self._patiently(read)

    def _store(self, name: str, folder: Path) -> None:
        self._patiently(lambda: self.backend.blobs.put(name, folder))

    def _conclude(self, outcome: Result | Shards | Tables, inputs: Mapping[str, Resource], output: Path) -> None:
        if isinstance(outcome, Result):
            self._succeed(outcome, inputs, output)
        elif isinstance(outcome, Shards):
            self._store(self.attempt.output, output)
            self._commit(lambda session, step: steps.split(session, step, outcome.count, float(outcome.done)))
        else:
            write_tables(outcome, output)
            self._store(self.attempt.output, output)
            self._commit(steps.complete)

    def _succeed(self, result: Result, inputs: Mapping[str, Resource], output: Path) -> None:
        stored = results.write_result(result, self.resource, inputs, output)
        datasets = [self._upload(dataset) for dataset in result.datasets]
        self._store(self.attempt.output, output)

        def finish(session: Session, step: Step) -> None:
            resource = session.get_one(Resource, self.resource.id)
            for dataset in datasets:
                dataset.spec = dataset.spec | {"expires_in": resource.spec.get("expires_in")}  # It may have changed.
                resources.add(session, session.merge(dataset), [], Demand())
            resource.output = self.attempt.output
            made = {dataset.type: dataset.id for dataset in datasets}
            resource.result = resource.result | stored | {"datasets": made}
            if publication := resource.spec.get("publish"):
                publish(session, resource, Publication(**publication))
            resources.succeed(session, resource, result.keeps)

        self._commit(finish)

    def _upload(self, dataset: NewDataset) -> Resource:
        folder = self._scratch()
        files = [disk.describe(Path(shutil.move(file, folder))) for file in dataset.files]
        fields = {"kind": dataset.kind, "name": dataset.name, "options": dataset.options}
        spec = DatasetSpec.model_validate(fields | {name: self.resource.spec.get(name) for name in _PASSED_ON})
        resource = admission.new_resource(spec, self.resource.project, self.resource.request_id, files)
        self._store(upload_folder(resource.id), folder)
        return resource

    def _fail(self, error: BaseException) -> None:
        code, message = _explain(error, self.resource.id)

        def fail(session: Session, step: Step) -> None:
            if not isinstance(error, InputError):  # Only here: a superseded attempt may trip over files that are gone.
                log.error("A step failed", exc_info=error)
            resources.fail(session, session.get_one(Resource, step.resource_id), code, message)

        self._patiently(lambda: self._write(fail), even_for_space=True)

    def _progress(self, fraction: float, stage: str) -> None:
        moment = time.monotonic()
        if moment > self._shared_at + _SHARE_SECONDS:
            self.threads.adjust()
            self._shared_at = moment
        if moment > self._reported_at + _REPORT_SECONDS:
            self._reported_at = moment + 10 * _REPORT_SECONDS
            with suppress(*OUTAGES):  # The work goes on without the database, and asks for it less often.
                self._write(lambda session, step: steps.report(session, step, min(float(fraction), 1), stage))
                self._reported_at = time.monotonic()

    def _write(self, change: Callable[[Session, Step], T]) -> T:
        with self.backend.database.write() as session:
            if (step := steps.standing(session, self.attempt)) is None:
                raise Superseded
            return change(session, step)

    def _commit(self, change: Callable[[Session, Step], T]) -> T:
        return self._patiently(lambda: self._write(change))

    def _patiently(self, action: Callable[[], T], even_for_space: bool = False) -> T:
        """Wait out an outage. If the job is cancelled or out of time meanwhile, the main process ends this process."""
        while True:
            try:
                return action()
            except OUTAGES as error:
                if disk.is_disk_full(error) and not even_for_space:
                    raise
                log.warning("Waiting for the database or the storage: %s", error)
                time.sleep(_RETRY_SECONDS)


def _filled_the_disk(error: BaseException | None) -> bool:
    """A reader may have blamed the file for a write that failed. Its own message may quote any text of the user's."""
    while error:
        if not isinstance(error, InputError) and disk.is_disk_full(error):
            return True
        error = error.__cause__ or error.__context__
    return False


def _explain(error: BaseException, resource_id: str) -> tuple[str, str]:
    if _filled_the_disk(error):
        return "storage_full", "The worker's disk is full. Delete datasets and jobs that you can spare, and resend."
    if isinstance(error, InputError):
        return error.code, error.message
    if isinstance(error, MemoryError):
        return "not_enough_memory", "The worker ran out of memory. Use fewer individuals, or a larger worker."
    return "internal_error", (
        f"Kinfold met a fault of its own ({type(error).__name__}). "
        f"Give the operator the id {resource_id}, under which the worker's log has the details."
    )
