"""Reading a dataset: once, into its stored form, with tables by which to check it."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import polars as pl

from kinfold.core.data import stored
from kinfold.core.data.genotypes import as_floats
from kinfold.core.data.tally import Tally
from kinfold.core.errors import InputError, Notice
from kinfold.core.exclusions import gather
from kinfold.core.quality.genotypes import individual_quality, marker_quality, poorly_called
from kinfold.core.quality.phenotypes import phenotype_quality, suspect_notices
from kinfold.core.quality.relatives import kinship_quality, pedigree_quality
from kinfold.core.readers.containers import unpacked
from kinfold.core.readers.files import Source
from kinfold.core.readers.genotypes.combined import combine_calls
from kinfold.core.readers.genotypes.formats import read_calls
from kinfold.core.readers.genotypes.writer import write_genotypes
from kinfold.core.readers.grids import WHOLE_CELL, factorize
from kinfold.core.readers.kinships import read_kinship
from kinfold.core.readers.options import Options, Reading
from kinfold.core.readers.pedigrees import assemble, descents_of, read_pedigree
from kinfold.core.readers.phenotypes import read_phenotypes, stack
from kinfold.core.readers.synonyms import take_synonyms
from kinfold.core.workspace import Workspace
from kinfold.worker.analysis import Analysis, Context, Cost, Inputs, Result, Tables
from kinfold.worker.specs.base import DatasetKind
from kinfold.worker.specs.dataset import DatasetOptions, DatasetSpec, DatasetSummary

__all__ = ["DATASET", "DatasetOptions", "DatasetSpec", "DatasetSummary", "warm_up"]

PREVIEW = 5


@dataclass(frozen=True)
class _Task:
    """There are either `files` to read, or the folders of `sources` to combine."""

    files: Sequence[Source]
    sources: Sequence[Path]
    options: Options
    output: Path
    scratch: Path
    workspace: Workspace


def assess(spec: DatasetSpec, inputs: Inputs) -> Cost:
    """Reading streams, so its memory does not depend on what is combined."""
    return Cost()


def run(spec: DatasetSpec, context: Context) -> Result:
    if bool(spec.sources) == bool(context.uploads):
        raise InputError("missing_file", "A dataset is made either from files or records, or from `sources`.")
    with TemporaryDirectory(dir=context.output) as scratch:
        options = spec.options.for_readers()
        files, options = take_synonyms(unpacked(context.uploads, Path(scratch), options.sheet), options)
        sources = [context.folder(source) for source in spec.sources]
        return _READERS[spec.kind](_Task(files, sources, options, context.output, Path(scratch), context.workspace))


def warm_up() -> None:
    """Load or compile the readers' two kernels, so that the first upload does not wait for them."""
    factorize(["0"], ",", 1, np.array([WHOLE_CELL]))
    Tally(1, 2).add(np.zeros((1, 1), np.uint8))


def _genotypes(task: _Task) -> Result:
    if task.sources:
        calls, extra = combine_calls([stored.open_genotypes(folder) for folder in task.sources])
        inherited = [pl.read_parquet(folder / "tables/excluded.parquet", glob=False) for folder in task.sources[:1]]
        left_out = [*inherited, extra]
    else:
        calls, left_out = read_calls(task.files, task.options, task.scratch, task.workspace.within(0, 0.7).progress), []
    written = write_genotypes(task.output, calls, task.options, task.workspace.within(0.7, 1).progress)
    genotypes, markers = written.genotypes, written.genotypes.markers
    individuals = individual_quality(genotypes, written.tally)
    corner = pl.DataFrame(as_floats(genotypes.calls[:PREVIEW, :PREVIEW]).T, orient="row")
    return _result(
        {
            "markers": marker_quality(genotypes, written.tally),
            "individuals": individuals,
            "excluded": gather([*left_out, written.excluded]),
        },
        written.reading,
        genotypes.ids,
        poorly_called(individuals),
        markers=len(markers),
        ploidy=genotypes.ploidy,
        chromosomes=markers["chromosome"].drop_nulls().n_unique(),
        call_rate=individuals["call_rate"].mean(),
        first_markers=markers["marker"][:PREVIEW].to_list(),
        first_values=corner.cast(pl.Float64).fill_nan(None).select(pl.all().round(6)).rows(),
    )


def _phenotypes(task: _Task) -> Result:
    if task.sources:
        phenotypes, reading = stack([stored.open_phenotypes(folder) for folder in task.sources], task.options)
    else:
        phenotypes, reading = read_phenotypes(task.files, task.options)
    stored.save_phenotypes(task.output, phenotypes)
    task.workspace.progress(0.5, "summarising")
    tables = phenotype_quality(phenotypes)
    return _result(
        tables,
        reading,
        phenotypes.ids,
        suspect_notices(tables["suspect_values"]),
        records=len(phenotypes.ids),
        columns=phenotypes.columns,
        levels=dict(tables["columns"].select("column", "distinct").iter_rows()),
        filled=dict(tables["columns"].select("column", "records").iter_rows()),
        first_values=[[cell and cell[:100] for cell in row] for row in phenotypes.table[:PREVIEW, :10].rows()],
    )


def _pedigree(task: _Task) -> Result:
    if task.sources:
        descents = (descent for folder in task.sources for descent in descents_of(stored.open_pedigree(folder)))
        pedigree, reading = assemble(descents, task.options.synonyms), Reading("combined")
    else:
        pedigree, reading = read_pedigree(task.files, task.options)
    stored.save_pedigree(task.output, pedigree)
    individuals = pedigree_quality(pedigree)
    parents = individuals[:PREVIEW].select("parent1", "parent2").rows()
    return _result({"individuals": individuals}, reading, pedigree.ids, [], first_values=parents)


def _kinship(task: _Task) -> Result:
    kinship, reading = read_kinship(task.files, task.options, task.workspace.within(0, 0.5).progress)
    stored.save_kinship(task.output, kinship)
    corner = kinship.matrix[:PREVIEW, :PREVIEW].tolist()
    return _result({"individuals": kinship_quality(kinship)}, reading, kinship.ids, [], first_values=corner)


def _result(tables: Tables, reading: Reading, ids: Sequence[str], notices: Sequence[Notice], **facts: Any) -> Result:
    how = asdict(replace(reading, missing_codes=reading.missing_codes[:20]))
    del how["notices"]
    summary = DatasetSummary(
        individuals=len(set(ids)), first_ids=[name[:300] for name in ids[:PREVIEW]], **how, **facts
    )
    return Result({"excluded": gather([]), **tables}, [*reading.notices, *notices], summary)


_READERS: dict[DatasetKind, Callable[[_Task], Result]] = {
    "genotypes": _genotypes,
    "phenotypes": _phenotypes,
    "pedigree": _pedigree,
    "kinship": _kinship,
}

DATASET = Analysis(DatasetSpec, DatasetSummary, assess, run)
