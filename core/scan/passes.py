"""Passes over the markers: as few as the null models allow, or one for each chromosome left out."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import fields, replace
from functools import partial

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Ints
from kinfold.core.base.errors import InputError
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.markers import Markers
from kinfold.core.design.training import training_of
from kinfold.core.kernels.genomic import GenomicRelationship
from kinfold.core.scan.null import Null
from kinfold.core.scan.nulls import Nulls
from kinfold.core.scan.residuals import MarkerTests, marker_tests
from kinfold.core.scan.scanner import Moments, Scanner, Tests, scan, stacked, tests_of, together


def scan_markers(nulls: Sequence[Null], markers: Markers, workspace: Workspace) -> pl.DataFrame:
    """A row for each null model (`trait`, `grid_value`) and marker (its `row` in the genotypes), with its test."""
    sharing = defaultdict(list)
    tables = []
    for null in nulls:
        factor = _scanner(null).form.factor
        sharing[factor.ctypes.data if factor.size else None].append(null)
    for k, group in enumerate(sharing.values()):
        progress = workspace.within(k / len(sharing), (k + 1) / len(sharing)).progress
        tests = scan(together([_scanner(null) for null in group]), markers, progress, partial(_tests, group))
        for i, null in enumerate(group):
            own = marker_tests(null.scanner, null.shape, markers, tests.of(i), per_marker=null.ratios is not None)
            tables.append(keyed(pl.DataFrame(vars(own)).with_columns(converged=pl.lit(null.variances.converged)), null))
    return pl.concat(tables)


def keyed(table: pl.DataFrame, null: Null) -> pl.DataFrame:
    return table.with_columns(trait=pl.lit(null.trait), grid_value=pl.lit(null.grid_value, pl.Float64))


def rows_of(table: pl.DataFrame, null: Null) -> pl.DataFrame:
    """Those that were `keyed` by this null model."""
    return table.filter(pl.col("grid_value").eq_missing(null.grid_value), trait=null.trait)


def tests_in(table: pl.DataFrame) -> MarkerTests:
    return MarkerTests(**{field.name: table[field.name].to_numpy() for field in fields(MarkerTests)})


def _scanner(null: Null) -> Scanner:
    return null.ratios.scanner if null.ratios else null.scanner


def _tests(nulls: Sequence[Null], moments: Moments) -> Tests:
    tests = []
    size = len(moments.xx) // len(nulls)
    for i, null in enumerate(nulls):
        own = Moments(moments.xx[i * size : (i + 1) * size], moments.xy[i * size : (i + 1) * size])
        tests.append(null.ratios.tests(own) if null.ratios else tests_of(own, null.scanner.total, null.scanner.df))
    return stacked(tests, axis=0)


def chromosome_codes(markers: Markers) -> Ints:
    """Each marker's chromosome as a number from 0. Markers that the map does not place count as one more."""
    chromosomes = markers.table["chromosome"]
    if chromosomes.drop_nulls().n_unique() < 2:
        raise too_few_chromosomes()
    return np.asarray(chromosomes.fill_null("").rank("dense").to_numpy().astype(np.int64) - 1)


def too_few_chromosomes() -> InputError:
    return InputError(
        "too_few_chromosomes",
        "`leave_one_chromosome_out` needs markers on two or more chromosomes. "
        "Upload the genotypes with their marker map, or scan without it.",
    )


def nulls_without(nulls: Nulls, group: Sequence[Null], left_out: Ints, workspace: Workspace) -> Iterator[list[Null]]:
    """The null models of `group` again, with a K that lacks the tested markers, so that they are not fitted twice."""
    whole = nulls.design
    assert isinstance(whole.relationship, GenomicRelationship)
    relationship = whole.relationship.without(np.isin(whole.relationship.markers.used, left_out), workspace.progress)
    study = replace(whole.study, workspace=workspace)
    terms = replace(whole.terms, marker_rule=None)
    design = replace(whole, study=study, terms=terms).with_relationship(relationship)
    # Cofactors that were chosen from the whole genome stay in the model.
    chosen = {null.trait: null.fixed_markers[len(terms.fixed_markers) :] for null in group}
    trainings = [
        training_of(design.with_markers(products), trait, study.y[:, study.traits.index(trait)])
        for trait, products in chosen.items()
    ]
    # One test serves a trait on all its chromosomes.
    kept = {(null.trait, null.grid_value): (null.shape, null.choice) for null in group}

    def as_before(null: Null) -> Null:
        shape, choice = kept[null.trait, null.grid_value]
        return replace(null, shape=shape, choice=choice)

    variances = replace(nulls.variances, near={null.trait: null.variances.by_name for null in group})
    for again in replace(nulls, design=design, variances=variances, multi_locus=None).groups(trainings):
        yield list(map(as_before, again))
        del again
