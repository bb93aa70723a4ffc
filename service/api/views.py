"""The routes that serve a result: tables, plots, the report, and the files as uploaded."""

import hashlib
from collections.abc import AsyncIterator, Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import fastapi
from anyio import to_thread
from fastapi import APIRouter, Depends, Query, Request, Response
from pydantic import Field, StringConstraints, model_validator

from kinfold.core.base.errors import unknown_name
from kinfold.service import report
from kinfold.service.api.bodies import canonical, need_room
from kinfold.service.api.lookup import ANY_CALL, Found, need_result
from kinfold.service.api.parameters import once_each
from kinfold.service.api.presenting import present
from kinfold.service.api.problems import Refusal, documented
from kinfold.service.api.rendering import Workbench
from kinfold.service.api.sending import send
from kinfold.service.api.state import ServiceState, State
from kinfold.store import disk
from kinfold.store.resources import upload_folder
from kinfold.store.tables import Collection, Resource
from kinfold.worker.runtime.admission import analysis_of
from kinfold.worker.specs.base import Schema
from kinfold.worker.views import downloads, plots, tables

router = APIRouter(prefix="/v1", responses=ANY_CALL | documented(404, 409, 507))

# polars works outside the interpreter lock, so a table of this many cells is handled in a thread of the API.
_SMALL_CELLS = 2_000_000
_MOST_ROWS = 2**31 - 1
_BYTES = "application/octet-stream"
_HTML = "text/html"
Text = Annotated[str, StringConstraints(max_length=10_000)]


async def _workbench(state: State, request: Request) -> AsyncIterator[Workbench]:
    with ExitStack() as held:
        try:
            yield Workbench(state.backend, held, request)
        except FileNotFoundError:
            raise Refusal(404, "not_found", "The files of this result are gone: it has been deleted.") from None


Bench = Annotated[Workbench, Depends(_workbench, scope="function")]
Name = Annotated[str, fastapi.Path(description="A `name` from the resource's links.")]


class RowsQuery(Schema):
    sort: Text | None = None
    """Column names, separated by commas, with `-` before one that descends: `trait,-genetic_value`."""
    filter: list[Text] = Field(default=[], max_length=tables.MAX_TERMS)
    """`column:operator:value`, such as `p_value:lt:0.001`. Repeat it for rows that pass several. The operators are
    `eq`, `ne`, `lt`, `le`, `gt`, `ge`, `contains`, `in` (values separated by commas) and `is` (`null`, `not_null`)."""


class DownloadQuery(RowsQuery):
    format: downloads.DownloadFormat = "csv"
    """The file's format."""
    limit: int | None = Field(default=None, ge=1, le=_MOST_ROWS)
    """Only so many rows, counted after `filter` and `sort`."""


class TableQuery(RowsQuery):
    format: Literal["json", downloads.DownloadFormat] = "json"
    """Any but `json` is short for `…/download`. OpenAPI lists it only there, so that each call has one type."""
    limit: int | None = Field(default=None, ge=1, le=_MOST_ROWS)
    """The most rows on a page: 100 unless given, and up to 10,000. A page holds at most a million cells."""
    cursor: Text | None = None
    """The `next` of the previous page."""

    @model_validator(mode="after")
    def _suits_its_format(self) -> Self:
        if self.format == "json" and (self.limit or 0) > tables.MAX_LIMIT:
            raise ValueError(f"A page has a `limit` of at most {tables.MAX_LIMIT:,}. Set `format` to download more")
        if self.format != "json" and self.cursor:
            raise ValueError("A download has no pages: leave `cursor` out")
        return self


class PlotQuery(Schema):
    format: plots.PlotFormat = "png"
    """The image format."""


def _files_of(media_types: Iterable[str]) -> dict[int | str, dict[str, Any]]:
    """Generators of clients know few media types, and need one of those listed to give the caller the bytes."""
    listed = [media_type.partition(";")[0] for media_type in media_types]
    binary = {"schema": {"type": "string", "format": "binary"}}
    content = dict.fromkeys([_BYTES, *listed], binary) if listed != [_HTML] else {_HTML: {"schema": {"type": "string"}}}
    return {
        200: {"description": "The file, with an `ETag`.", "content": content},
        206: {"description": "The part of the file that `Range` asked for.", "content": content},
        304: {"description": "The file still has the `ETag` in `If-None-Match`."},
        **documented(416),
    }


async def get_table(
    state: State, bench: Bench, resource: Found, name: Name, query: Annotated[TableQuery, Query()]
) -> Response:
    """A page of a table."""
    if query.format != "json":
        return await _download(state, bench, resource, name, DownloadQuery(**query.model_dump(exclude={"cursor"})))
    path, is_small = await _table(bench, resource, name)
    limit = query.limit or tables.DEFAULT_LIMIT
    work = partial(tables.page_text, path, limit, query.cursor, query.sort, query.filter, resource.id)
    page = await (to_thread.run_sync(work) if is_small else state.renderer.apart(bench, resource.project, work))
    return Response(page, media_type="application/json")


async def download_table(
    state: State, bench: Bench, resource: Found, name: Name, query: Annotated[DownloadQuery, Query()]
) -> Response:
    """A table, or some of its rows, as a file. The table's own URL does the same if it is given a `format`."""
    return await _download(state, bench, resource, name, query)


async def get_plot(
    state: State, bench: Bench, resource: Found, name: Name, query: Annotated[PlotQuery, Query()]
) -> Response:
    """A plot, drawn when first asked for and then kept."""
    offered = analysis_of(resource.collection, resource.type).plots
    draw = partial(plots.draw, offered, name, await _result(bench, resource, "plot", name), query.format)
    path = await state.renderer.kept(bench, resource, f"{name}.{query.format}", draw)
    return send(bench.request, path, plots.MEDIA_TYPES[query.format], f"{resource.id}/{path.name}")


def _add_routes(collection: Collection) -> None:
    what = collection.removesuffix("s")
    add = partial(router.add_api_route, tags=[collection])
    table = f"/{collection}/{{id}}/tables/{{name}}"
    add(table, get_table, name=f"get_{what}_table", dependencies=[once_each(TableQuery)], response_model=tables.Page)
    for path, handler, name, query, media_types in (
        (f"{table}/download", download_table, f"download_{what}_table", DownloadQuery, downloads.MEDIA_TYPES),
        (f"/{collection}/{{id}}/plots/{{name}}", get_plot, f"get_{what}_plot", PlotQuery, plots.MEDIA_TYPES),
    ):
        files = _files_of(media_types.values())
        add(path, handler, name=name, dependencies=[once_each(query)], response_class=Response, responses=files)


_add_routes("datasets")
_add_routes("jobs")


@router.get("/jobs/{id}/report", tags=["jobs"], response_class=Response, responses=_files_of([_HTML]))
async def get_job_report(state: State, bench: Bench, job: Found) -> Response:
    """The result as one self-contained HTML page, fit to mail or to embed."""
    render = partial(report.render, present(job, state.root_path), await _tables_folder(bench, job))
    # The report shows these, and they can be changed.
    version = hashlib.sha256(canonical([job.spec["labels"], job.spec.get("expires_in")])).hexdigest()[:16]
    path = await state.renderer.kept(bench, job, f"report-{version}.html", render)
    return send(bench.request, path, _HTML, f"{job.id}/{path.name}")


@router.get("/datasets/{id}/files/{name}", tags=["datasets"], response_class=Response, responses=_files_of([_BYTES]))
async def get_dataset_file(bench: Bench, dataset: Found, name: Name) -> Response:
    """A file exactly as it was uploaded."""
    files = {file["name"]: file for file in dataset.files}
    need_among("file", name, list(files))
    path = await bench.local(upload_folder(dataset.id)) / name
    if path.stat().st_size != files[name]["size"]:
        raise Refusal(500, "internal_error", "The stored file is not of the size that was uploaded. Tell the operator.")
    return send(bench.request, path, _BYTES, files[name]["sha256"], name)


async def _tables_folder(bench: Workbench, resource: Resource) -> Path:
    return await bench.local(need_result(resource), "tables")


async def _result(bench: Workbench, resource: Resource, what: str, name: str) -> Path:
    if resource.status == "succeeded":
        need_among(what, name, list(resource.result[f"{what}s"]))
    return await _tables_folder(bench, resource)


async def _table(bench: Workbench, resource: Resource, name: str) -> tuple[Path, bool]:
    """The stored table, and whether it is small."""
    path = tables.table_path(await _result(bench, resource, "table", name), name)
    return path, resource.result["tables"][name] <= _SMALL_CELLS


def need_among(what: str, name: str, names: list[str]) -> None:
    if name not in names:
        raise Refusal(404, "not_found", unknown_name(what, name, names).message if names else f"It has no {what}s.")


async def _download(
    state: ServiceState, bench: Workbench, resource: Resource, name: str, query: DownloadQuery
) -> Response:
    """A whole table is kept if it is slow to make. A selection never is: there is no end to those."""
    path, is_small = await _table(bench, resource, name)
    selection = tables.Selection(query.sort, tuple(query.filter), query.limit)
    is_whole = selection == tables.Selection()
    is_quick = is_small and query.format != "xlsx"
    file_name = f"{name}.{query.format}"
    identity = f"{resource.id}/{file_name}"
    export = partial(downloads.export, path, query.format, selection=selection)
    if is_whole and query.format == "parquet" and await to_thread.run_sync(tables.has_plain_types, path):
        file = path
    elif is_whole and not is_quick:
        file = await state.renderer.kept(bench, resource, file_name, export, is_download=True)
    else:
        file = bench.scratch() / file_name
        work = partial(export, file)
        if is_quick:
            await to_thread.run_sync(work)
        else:
            need_room(state.backend.settings)
            await state.renderer.apart(bench, resource.project, work, is_download=True)
        identity = str((await to_thread.run_sync(disk.describe, file))["sha256"])
    return send(bench.request, file, downloads.MEDIA_TYPES[query.format], identity, file_name)
