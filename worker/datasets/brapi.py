"""Making phenotypes or a pedigree of BrAPI replies: they become one table, which is read like any other."""

from collections.abc import Callable
from dataclasses import replace

from kinfold.core.base.errors import InputError
from kinfold.core.readers.brapi.pedigrees import pedigree_table
from kinfold.core.readers.brapi.phenotypes import phenotype_table
from kinfold.core.readers.brapi.replies import Replies, is_reply
from kinfold.core.readers.files import Source
from kinfold.worker.analysis import Result
from kinfold.worker.datasets.task import Task
from kinfold.worker.specs.base import DatasetKind

_TABLES = {"phenotypes": phenotype_table, "pedigree": pedigree_table}


def make_from_replies(kind: DatasetKind, task: Task, make: Callable[[Task], Result]) -> Result:
    if kind not in _TABLES:
        raise InputError("unsupported_format", f"A {kind} is not read from BrAPI replies or other JSON objects.")
    if others := [source for source in task.files if not is_reply(source)]:
        raise others[0].error("unsupported_format", "is no BrAPI reply. Upload it alone, and combine with `sources`.")
    replies = Replies(task.files)
    table, notices = _TABLES[kind](replies, task.options)
    source = Source("BrAPI replies", task.scratch / "replies.tsv", "\t", first_row=1, given_encoding="utf-8")
    table.write_csv(source.path, separator="\t")
    options = replace(task.options, format="wide", id_column=table.columns[0], decimal=".", header_row=1, columns=None)
    result = make(replace(task, files=[source], options=options))
    assert result.description
    description = result.description.model_copy(update={"format": "brapi", "header_row": None})
    return replace(result, description=description, notices=[*replies.shortfalls(), *notices, *result.notices])
