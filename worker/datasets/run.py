"""Reading a dataset: once, into its stored form, with tables by which to check it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from kinfold.core.base.errors import InputError
from kinfold.core.data.tally import Tally
from kinfold.core.readers.brapi.replies import is_reply
from kinfold.core.readers.containers import unpacked
from kinfold.core.readers.files import encodings_of
from kinfold.core.readers.grids import WHOLE_CELL, factorize
from kinfold.core.readers.profiles import profiles
from kinfold.core.readers.synonyms import take_synonyms
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result
from kinfold.worker.datasets.brapi import make_from_replies
from kinfold.worker.datasets.genotypes import make_genotypes
from kinfold.worker.datasets.memory import ADVICE, memory_to_combine, memory_to_read
from kinfold.worker.datasets.plots import PLOTS
from kinfold.worker.datasets.spec import DatasetOptions, DatasetSpec, DatasetSummary
from kinfold.worker.datasets.tables import make_kinship, make_pedigree, make_phenotypes
from kinfold.worker.datasets.task import Task
from kinfold.worker.specs.base import DatasetKind

__all__ = ["DATASET", "DatasetOptions", "DatasetSpec", "DatasetSummary", "assess_uploads", "warm_up"]


def assess(spec: DatasetSpec, inputs: Inputs) -> Cost:
    """Of combining sources. The cost of reading files cannot be told without a look at them."""
    summaries = [inputs[source].summary for source in spec.sources]
    return Cost(memory_to_combine(spec.kind, summaries), advice=ADVICE[spec.kind]) if summaries else Cost()


def assess_uploads(spec: DatasetSpec, uploads: Sequence[Path]) -> Cost:
    return Cost(memory_to_read(spec.kind, profiles(uploads)), advice=ADVICE[spec.kind])


def run(spec: DatasetSpec, context: Context) -> Result:
    if bool(spec.sources) == bool(context.uploads):
        raise InputError("missing_file", "A dataset is made either from files or records, or from `sources`.")
    with TemporaryDirectory(dir=context.output) as scratch:
        options = spec.options.for_readers()
        files = unpacked(context.uploads, Path(scratch), options.sheet, options.encoding)
        files, options = take_synonyms(files, options)
        sources = [context.folder(source) for source in spec.sources]
        summaries = [context.inputs[source].summary for source in spec.sources]
        task = Task(files, sources, options, context.output, Path(scratch), context.workspace, summaries)
        result = _make(spec.kind, task)
    assert result.description
    return replace(result, description=result.description.model_copy(update={"encoding": encodings_of(files)}))


def _make(kind: DatasetKind, task: Task) -> Result:
    if kind != "genotypes" and (task.options.format == "brapi" or any(map(is_reply, task.files))):
        return make_from_replies(kind, task, _READERS[kind])
    return _READERS[kind](task)


def warm_up() -> None:
    """Load or compile the readers' two loops, so that the first upload does not wait for them."""
    factorize(["0"], ",", 1, np.array([WHOLE_CELL]))
    Tally(1, 2).add(np.zeros((1, 1), np.uint8))


_READERS: dict[DatasetKind, Callable[[Task], Result]] = {
    "genotypes": make_genotypes,
    "phenotypes": make_phenotypes,
    "pedigree": make_pedigree,
    "kinship": make_kinship,
}

DATASET = Analysis(DatasetSpec, DatasetSummary, assess, run, PLOTS)
