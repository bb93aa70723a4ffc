"""A client for scripts. It needs only httpx and polars, and imports nothing of the server.

with Client("http://127.0.0.1:8000") as kinfold:
    genotypes = kinfold.upload("genotypes", "genotypes.csv", "map.csv")
    phenotypes = kinfold.upload("phenotypes", "plots.csv")
    data = {"genotypes": genotypes.id, "phenotypes": phenotypes.id}
    fit = kinfold.run({"type": "fit", "data": data, "traits": ["yield"]})
    ranked = kinfold.table(fit, "predictions").sort("rank")
"""

import json
import math
import os
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from datetime import date
from io import BytesIO
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO, Literal, Self
from urllib.parse import quote

import httpx

if TYPE_CHECKING:  # Loaded only for a frame, so that the commands start sooner.
    import polars as pl

DEFAULT_URL = "http://127.0.0.1:8000"
PASSING_STATUSES = (429, 502, 503, 504)

Json = Mapping[str, Any]
FilePath = str | os.PathLike[str]


class KinfoldError(Exception):
    """The service refused a request or could not be reached, or the work failed. `code` is stable."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.message} ({self.code})"


@dataclass(frozen=True)
class Resource:
    """A dataset or a job as the service last described it. Any field can be read as `job["summary"]`."""

    collection: Literal["datasets", "jobs"]
    fields: Json

    def __getitem__(self, name: str) -> Any:
        return self.fields[name]

    @property
    def id(self) -> str:
        return str(self["id"])

    @property
    def path(self) -> str:
        return f"/v1/{self.collection}/{quote(self.id, safe='')}"

    @property
    def ended(self) -> bool:
        return self["status"] not in ("queued", "running")


class Client:
    """`url` and `api_key` default to `KINFOLD_URL` and `KINFOLD_API_KEY`.

    `progress` is called with the resource, about once a second, while the client waits for it. A request that meets
    a broken connection or a busy service is sent again for `retry_for` seconds, and never creates anything twice.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        progress: Callable[[Resource], None] = lambda resource: None,
        retry_for: float = 60,
    ) -> None:
        address = parsed(os.environ.get("KINFOLD_URL", DEFAULT_URL) if url is None else url)
        key = api_key or os.environ.get("KINFOLD_API_KEY")
        self.progress = progress
        self.retry_for = retry_for
        self.http = httpx.Client(
            base_url=address,
            headers={"Authorization": f"Bearer {key}"} if key else {},
            timeout=httpx.Timeout(600, connect=10),
            # A proxy named in the environment cannot reach this machine's own service, and must not see its data.
            trust_env=address.host not in ("127.0.0.1", "localhost", "::1"),
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.http.close()

    def upload(
        self,
        kind: str,
        *files: FilePath,
        name: str | None = None,
        options: Json | None = None,
        labels: Json | None = None,
        wait: bool = True,
        **fields: Any,
    ) -> Resource:
        """Streams the files of one dataset. Further fields are `publish`, `expires_in` and `webhook`."""
        given = {"kind": kind, "name": name, "options": options, "labels": labels, **fields}
        form = {
            key: json.dumps(dict(own)) if isinstance(own, Mapping) else own
            for key, own in given.items()
            if own is not None
        }
        with ExitStack() as stack:
            parts = [("file", (Path(file).name, stack.enter_context(Path(file).open("rb")))) for file in files]
            dataset = self._create("datasets", data=form, files=parts)
        return self.wait(dataset) if wait else dataset

    def create_dataset(self, kind: str, *, wait: bool = True, **fields: Any) -> Resource:
        """A dataset from `records=[{...}]`, or from `sources=[ids]` combined."""
        dataset = self._create("datasets", json={"kind": kind, **fields})
        return self.wait(dataset) if wait else dataset

    def submit(self, spec: Json) -> Resource:
        """Starts a job and returns at once."""
        return self._create("jobs", json=spec)

    def run(self, spec: Json) -> Resource:
        return self.wait(self.submit(spec))

    def wait(self, resource: Resource, timeout: float = math.inf) -> Resource:
        """The resource once it has succeeded. A timeout ends the waiting, not the work."""
        deadline = time.monotonic() + timeout
        self.progress(resource)
        while not resource.ended:
            if time.monotonic() >= deadline:
                raise KinfoldError("timeout", f"{resource.id} is still {resource['status']} after {timeout:g} s.")
            resource = self._get(resource, wait=1)
            self.progress(resource)
        if resource["status"] != "succeeded":
            error = resource["error"] or {"code": "cancelled", "message": f"{resource.id} was cancelled."}
            raise KinfoldError(error["code"], error["message"])
        return resource

    def job(self, id: str) -> Resource:
        return self._get(Resource("jobs", {"id": id}))

    def dataset(self, id: str) -> Resource:
        return self._get(Resource("datasets", {"id": id}))

    def jobs(self, **query: Any) -> Iterator[Resource]:
        """Newest first. `query` has the list's parameters, such as `dataset` or `created_after`."""
        return (Resource("jobs", item) for item in self._items("jobs", query))

    def datasets(self, **query: Any) -> Iterator[Resource]:
        return (Resource("datasets", item) for item in self._items("datasets", query))

    def dataset_of(self, job: Resource, kind: str = "phenotypes") -> Resource:
        """A dataset that the job made, such as the means of a `trial`. Waits for the job, and until it is read."""
        job = self.wait(job)
        if kind not in job["datasets"]:
            raise KinfoldError("no_dataset", f"The {job['type']} job {job.id} made no {kind} dataset.")
        return self.wait(self.dataset(job["datasets"][kind]))

    def cancel(self, job: Resource) -> Resource:
        return Resource("jobs", self._json("POST", f"{job.path}/cancel"))

    def change(self, resource: Resource, **changes: Any) -> Resource:
        """`labels={"name": "value", "gone": None}` and `expires_in=seconds`, or None to keep it for good."""
        return Resource(resource.collection, self._json("PATCH", resource.path, json=changes))

    def resend_webhook(self, resource: Resource) -> Resource:
        return Resource(resource.collection, self._json("POST", f"{resource.path}/webhook"))

    def aliases(self) -> Iterator[Json]:
        return self._items("aliases", {})

    def alias(self, name: str) -> Json:
        return self._json("GET", alias_path(name))

    def set_alias(self, name: str, target: Resource | str) -> Json:
        return self._json("PUT", alias_path(name), json={"target": target if isinstance(target, str) else target.id})

    def roll_back(self, name: str) -> Json:
        """Points the alias at the target that it had before. Doing so twice undoes it."""
        history = self.alias(name)["history"]
        if len(history) < 2:
            raise KinfoldError("no_history", f"The alias {name!r} has had only one target.")
        return self.set_alias(name, history[1]["target"])

    def delete_alias(self, name: str) -> None:
        self._call("DELETE", alias_path(name))

    def delete(self, resource: Resource) -> None:
        self._call("DELETE", resource.path)

    def table(self, resource: Resource, name: str, **query: Any) -> "pl.DataFrame":
        """`query` may have `filter`, `sort` and `limit`."""
        import polars as pl

        params = {"format": "parquet", **query}
        return pl.read_parquet(self._call("GET", f"{resource.path}/tables/{name}", params=params))

    def score(self, fit: Resource | str, samples: "pl.DataFrame | Mapping[str, Json]", **fields: Any) -> Json:
        """`samples` has each one's calls by marker under its id, or is a frame of a column of ids and then markers.

        `fields` are the others of the request, and the ids of any `pedigree` or `kinship`.
        """
        if isinstance(samples, Mapping):
            listed = [{"id": name, "calls": dict(calls)} for name, calls in samples.items()]
        else:
            listed = [
                {"id": str(name), "calls": dict(zip(samples.columns[1:], calls, strict=True))}
                for name, *calls in samples.fill_nan(None).rows()
            ]
        params = {name: fields.pop(name) for name in ("pedigree", "kinship") if name in fields}
        job = Resource("jobs", {"id": fit}) if isinstance(fit, str) else fit
        return self._json("POST", f"{job.path}/score", params=params, json={"samples": listed, **fields})

    def link(self, resource: Resource, view: str, expires_in: int = 3600, **query: Any) -> str:
        """A whole URL that opens one `view`, as `save` names them, without a key."""
        url = f"{resource.path}/{quote(view)}?{httpx.QueryParams(query)}"
        return str(
            self.http.base_url.join(self._json("POST", "/v1/links", json={"url": url, "expires_in": expires_in})["url"])
        )

    def save(self, resource: Resource, view: str, target: FilePath, **query: Any) -> Path:
        """`view` is `report`, `tables/<name>`, `plots/<name>` or a dataset's `files/<name>`.

        The ending of `target` picks the format of a table or plot. A table takes `filter`, `sort` and `limit`.
        """
        target = Path(target)
        partial = target.with_name(f".{target.name}.{uuid.uuid4().hex}")
        if view.startswith(("tables/", "plots/")):
            query["format"] = target.suffix.removeprefix(".")
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                self._transfer(file, "GET", f"{resource.path}/{view}", params=query)
            return partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)

    def _create(self, collection: Literal["datasets", "jobs"], **body: Any) -> Resource:
        headers = {"Idempotency-Key": uuid.uuid4().hex}
        return Resource(collection, self._json("POST", f"/v1/{collection}", headers=headers, **body))

    def _get(self, resource: Resource, wait: int = 0) -> Resource:
        return Resource(resource.collection, self._json("GET", resource.path, headers={"Prefer": f"wait={wait}"}))

    def _items(self, collection: str, query: Json) -> Iterator[Json]:
        params = {name: value.isoformat() if isinstance(value, date) else value for name, value in query.items()}
        while True:
            page = self._json("GET", f"/v1/{collection}", params=params)
            yield from page["items"]
            if page["next"] is None:
                return
            params["cursor"] = page["next"]

    def _json(self, method: str, path: str, **request: Any) -> Json:
        return dict(json.loads(self._call(method, path, **request)))

    def _call(self, method: str, path: str, **request: Any) -> bytes:
        self._transfer(body := BytesIO(), method, path, **request)
        return body.getvalue()

    def _transfer(self, sink: BinaryIO, method: str, path: str, **request: Any) -> None:
        """Writes the answer's body to `sink`, trying again after a failure that may pass."""
        deadline, pause = math.inf, 0.25
        while failure := self._attempt(sink, method, path, **request):
            deadline = min(deadline, time.monotonic() + self.retry_for)
            if time.monotonic() + pause > deadline:
                raise failure
            time.sleep(pause)
            pause = min(2 * pause, 5)

    def _attempt(self, sink: BinaryIO, method: str, path: str, **request: Any) -> KinfoldError | None:
        try:
            with self.http.stream(method, path, **request) as answer:
                if answer.status_code in PASSING_STATUSES:
                    return refusal(answer)
                if not answer.is_success:
                    raise refusal(answer)
                sink.seek(0)
                sink.truncate()
                sink.writelines(answer.iter_bytes())
        except httpx.TransportError as error:
            return KinfoldError("unreachable", f"No answer from {self.http.base_url}: {error}")
        return None


def alias_path(name: str) -> str:
    return f"/v1/aliases/{quote(name.removeprefix('@'), safe='')}"


def parsed(url: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (address := httpx.URL(url)).scheme in ("http", "https") and address.host:
            return address
    raise KinfoldError("invalid_url", f"The service's URL must be like {DEFAULT_URL}, not {url!r}.")


def refusal(answer: httpx.Response) -> KinfoldError:
    """What answers may be a proxy in front of the service, which sends no problem document."""
    answer.read()
    if answer.headers.get("content-type", "").startswith("application/problem+json"):
        return KinfoldError(answer.json()["code"], answer.json()["detail"])
    return KinfoldError(
        f"http_{answer.status_code}", f"{answer.url} answered {answer.status_code} {answer.reason_phrase}."
    )
