"""The route that scores a few samples at once. A helper process does the work, from parsing the body on."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated

from anyio import to_thread
from fastapi import APIRouter, Query, Request, Response

from kinfold.core.base.errors import InputError
from kinfold.core.base.workspace import Workspace
from kinfold.service.api import lookup
from kinfold.service.api.bodies import body_of, json_body, parse_json, validated
from kinfold.service.api.lookup import ANY_CALL, Found
from kinfold.service.api.parameters import once_each
from kinfold.service.api.problems import FieldError, Refusal, documented, invalid
from kinfold.service.api.state import ServiceState, State
from kinfold.service.api.views import Bench
from kinfold.store.tables import Resource
from kinfold.worker.analysis import Context, Cost, Inputs
from kinfold.worker.jobs.score.run import score
from kinfold.worker.jobs.score.spec import ScoreRequest, Scores
from kinfold.worker.runtime import admission
from kinfold.worker.specs.base import Reference, ResourceId, Schema
from kinfold.worker.specs.data import Data

router = APIRouter(prefix="/v1/jobs", tags=["jobs"], responses=ANY_CALL)

# Some seconds of one core, in a process of the API's host.
_MOST_OPERATIONS = 3e11
_MOST_MEMORY = 4e9


class ScoreQuery(Schema):
    pedigree: ResourceId | None = None
    """For a fit on a pedigree: a dataset that adds the samples to it. Without one, a `single_step` fit takes the
    parents of a sample that its pedigree lacks as unknown."""
    kinship: ResourceId | None = None
    """For a fit on a kinship that reads markers too: a dataset that adds the samples to it."""


@dataclass(frozen=True)
class _Task:
    """`related` has the ids of any pedigree or kinship."""

    body: bytes
    fit: str
    related: Data
    inputs: Inputs
    folders: dict[str, Path]
    scratch: Path


@router.post(
    "/{id}/score",
    response_model=Scores,
    responses=documented(400, 404, 408, 409, 413, 415),
    dependencies=[once_each(ScoreQuery)],
    **body_of(ScoreRequest),
)
async def score_samples(
    request: Request, state: State, bench: Bench, fit: Found, query: Annotated[ScoreQuery, Query()]
) -> Response:
    """Values, intervals and percentiles of a few samples under a `fit`. It stores nothing, and takes any key."""
    related, found = await to_thread.run_sync(_look_up, state, fit, query)
    body = await json_body(request, state.backend.settings)
    folders = {id_: await bench.local(str(each.output)) for id_, each in found.items()}
    task = _Task(body, fit.id, related, admission.as_inputs(found), folders, bench.scratch())
    answer = await state.scorer.apart(bench, fit.project, partial(_answer, task))
    if isinstance(answer, list):
        raise invalid(answer)
    return Response(answer, media_type="application/json")


def _look_up(state: ServiceState, fit: Resource, query: ScoreQuery) -> tuple[Data, dict[str, Resource]]:
    if fit.type != "fit":
        raise InputError("wrong_kind", f"Only a fit job has a model to score with, and {fit.id} is a {fit.type} job.")
    lookup.need_result(fit)
    with state.backend.database.read() as session:
        ids = admission.meanings(session, fit.project, Data(**query.model_dump()).references(prefix=""))
        related = Data.model_validate(query.model_dump(), context=ids)
        references = [Reference("fit", fit.id, ("fit",)), *related.references(prefix="")]
        found = admission.inputs_of(session, fit.project, references)
    for each in found.values():
        lookup.need_result(each)
    return related, found


def _answer(task: _Task) -> str | list[FieldError]:
    try:
        request = validated(ScoreRequest, parse_json(task.body, cache_strings=False))
    except Refusal as refusal:
        return refusal.problem.errors or []
    context = Context(task.inputs, task.folders.__getitem__, Workspace(), task.scratch, task.scratch, reserve=_reserve)
    return score(request, task.fit, task.related, context).model_dump_json()


def _reserve(cost: Cost) -> None:
    if cost.operations > _MOST_OPERATIONS or cost.memory > _MOST_MEMORY:
        message = "This is too much work to answer at once. Send fewer samples, or run a `predict` job."
        raise InputError("too_large_to_score", message)
