"""Specs that name local files, inner jobs or earlier steps where the API's specs have ids."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

from kinfold.service.client import Client, Json, KinfoldError, Resource

ID = re.compile(r"[A-Za-z0-9_-]+|@[A-Za-z0-9_.-]+")
STEP = re.compile(r"[A-Za-z0-9_-]+")
JOB_PLACES = (
    ("fit",),
    ("source", "job"),
    ("model", "best_of"),
    ("model", "variances", "from"),
    ("publish", "if_passed"),
)

Place = tuple[str | int, ...]


@dataclass(frozen=True)
class EarlierStep:
    name: str


@dataclass(frozen=True)
class LocalSpec:
    """A job, or a dataset, which may have `files`.

    `needs` maps each place in `fields` that must become an id to what it stands for. Where a dataset is wanted, a job
    stands for the one that it makes.
    """

    fields: Json
    needs: Mapping[Place, "LocalSpec | EarlierStep"] = field(default_factory=dict)
    files: tuple[Path, ...] = ()

    @property
    def is_dataset(self) -> bool:
        return "kind" in self.fields and "type" not in self.fields


def refused(message: str) -> KinfoldError:
    return KinfoldError("invalid_spec", message)


def read_steps(path: Path) -> dict[str, LocalSpec]:
    """Those of a chain, or one job alone. Every file is known to exist before anything is started or sent."""
    try:
        document = json.loads(path.read_bytes(), parse_constant=str)
    except ValueError as error:
        raise refused(f"{path} is not JSON: {error}.") from None
    steps: dict[str, LocalSpec] = {}
    for name, fields in _steps_in(document).items():
        steps[name] = Parser(path.parent, list(steps)).spec(fields)
    if steps[name].is_dataset:
        raise refused("The last step must be a job, whose results are saved.")
    return steps


def check_private(steps: Mapping[str, LocalSpec]) -> None:
    """For a service that is removed after the run."""
    if any(step.fields.get("publish") for step in steps.values()):
        raise refused("`publish` needs `--url`: without it, the alias would be lost with the run's own service.")


def _steps_in(document: Any) -> Json:
    if not (isinstance(document, dict) and "steps" in document):
        return {"job": document}
    steps = document["steps"]
    if len(document) > 1 or not (isinstance(steps, dict) and steps and all(map(STEP.fullmatch, steps))):
        raise refused('A chain is {"steps": {"name": spec, ...}} alone, with names of letters, digits, `_` and `-`.')
    return steps


@dataclass(frozen=True)
class Parser:
    """Paths start from `folder`. `$name` stands for one of the `earlier` steps."""

    folder: Path
    earlier: Collection[str]

    def spec(self, fields: Any) -> LocalSpec:
        if not isinstance(fields, dict) or not all(isinstance(fields.get(key, {}), dict) for key in ("data", "source")):
            raise refused('A spec, its `data` and its `source` are JSON objects: {"type": "gwas", "data": {...}, ...}.')
        datasets = {
            place: self._dataset(place, _at(fields, place), _kind_at(fields, place))
            for place in _dataset_places(fields)
        }
        jobs = {place: self._job(_at(fields, place)) for place in JOB_PLACES}
        needs: dict[Place, Any] = {place: need for place, need in (*datasets.items(), *jobs.items()) if need}
        if not (LocalSpec(fields).is_dataset and "files" in fields):
            return LocalSpec(fields, needs)
        others = {name: value for name, value in fields.items() if name != "files"}
        return LocalSpec(others, needs, self._files(("files",), fields["files"]))

    def _job(self, value: Any) -> LocalSpec | EarlierStep | None:
        return self.spec(value) if isinstance(value, dict) else self._step(value)

    def _step(self, value: Any) -> EarlierStep | None:
        if not (isinstance(value, str) and value.startswith("$")):
            return None
        if value[1:] not in self.earlier:
            raise refused(f"`{value}` names no earlier step. Those are: {', '.join(self.earlier) or 'none'}.")
        return EarlierStep(value[1:])

    def _dataset(self, place: Place, value: Any, kind: str) -> LocalSpec | EarlierStep | None:
        """A single word that names no file is the id or alias of a dataset that the service already has."""
        if isinstance(value, str) and not (self.folder / value).is_file():
            if ID.fullmatch(value) or value.startswith("$"):
                return self._step(value)
        elif value is None or (isinstance(value, dict) and "type" in value):
            return self._job(value)
        entry = value if isinstance(value, dict) else {"files": value}
        files = self._files(place, None if entry.keys() - {"files", "options"} else entry.get("files"))
        return LocalSpec({"kind": kind, "options": entry.get("options", {})}, files=files)

    def _files(self, place: Place, given: Any) -> tuple[Path, ...]:
        names = [given] if isinstance(given, str) else given
        where = ".".join(map(str, place))
        if not (isinstance(names, list) and names and all(isinstance(name, str) for name in names)):
            raise refused(
                f'`{where}` must be a path, a list of paths, {{"files": [...], "options": {{...}}}} or a job.'
            )
        files = tuple(self.folder / Path(name).expanduser() for name in names)
        if absent := [file for file in files if not file.is_file()]:
            raise refused(f"`{where}`: there is no file {absent[0]}. Paths start from the spec's folder.")
        return files


def _dataset_places(fields: Json) -> Iterator[Place]:
    yield from (("data", key) for key in fields.get("data", {}))
    yield ("source", "dataset")
    if isinstance(fields.get("sources"), list):
        yield from (("sources", k) for k in range(len(fields["sources"])))


def _at(fields: Any, place: Place) -> Any:
    try:
        return reduce(getitem, place, fields)
    except (LookupError, TypeError):
        return None


def _kind_at(fields: Json, place: Place) -> str:
    if place[0] == "sources":
        return str(fields.get("kind"))
    return "phenotypes" if place[-1] in ("covariates", "dataset") else str(place[-1])


@dataclass
class Chain:
    """`made` has every dataset and job, each after those that it needs."""

    client: Client
    made: list[Resource] = field(default_factory=list)
    steps: dict[str, Resource] = field(default_factory=dict)

    def run(self, steps: Mapping[str, LocalSpec]) -> Resource:
        """All are sent before any is awaited, so that the service knows which of two chains is the later."""
        try:
            for name, spec in steps.items():
                self.steps[name] = self._make(spec)
        except KinfoldError as error:
            if error.code == "dependency_failed":  # The step that failed tells why.
                for each in self.made:
                    self.client.wait(each)
            raise
        self.made = [self.client.wait(each) for each in self.made]
        ended = {each.id: each for each in self.made}
        self.steps = {name: ended[each.id] for name, each in self.steps.items()}
        return self.made[-1]

    def _make(self, spec: LocalSpec) -> Resource:
        fields = self._with_ids(spec)
        if spec.files:
            resource = self.client.upload(fields.pop("kind"), *spec.files, wait=False, **fields)
        elif spec.is_dataset:
            resource = self.client.create_dataset(wait=False, **fields)
        else:
            resource = self.client.submit(fields)
        self.made.append(resource)
        return resource

    def _with_ids(self, spec: LocalSpec) -> dict[str, Any]:
        """An inner job that stands in two places runs once, so that the gate can be the job that chose the model."""
        fields = deepcopy(dict(spec.fields))
        jobs: dict[str, Resource] = {}
        for place, need in spec.needs.items():
            if isinstance(need, EarlierStep):
                resource = self.steps[need.name]
            elif place in JOB_PLACES:
                key = json.dumps(need.fields, sort_keys=True)
                resource = jobs[key] = jobs.get(key) or self._make(need)
            else:
                resource = self._make(need)
            if resource.collection == "jobs" and place not in JOB_PLACES:
                resource = self.client.dataset_of(resource, _kind_at(fields, place))
                self.made.append(resource)
            _at(fields, place[:-1])[place[-1]] = resource.id
        return fields
