"""The whole analysis of one trait in one trial: two fits, and notes on whatever had to give way."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.data.records import positions
from kinfold.core.data.study import Study
from kinfold.core.design.basis import MOST_DENSE
from kinfold.core.design.design import design_of
from kinfold.core.design.terms import Terms
from kinfold.core.screening.copies import COPY, copied_records, copies_error
from kinfold.core.screening.outliers import MOST_ROUNDS, OUTLIER, Outlier, outlier_table, outliers_of
from kinfold.core.trials.fitting import TrialFit, fit_trial
from kinfold.core.trials.means import Means, adjusted_means, with_fixed_entries
from kinfold.core.trials.omitted import omitted_columns
from kinfold.core.trials.splitting import blank_columns, without_columns

FEW_DEGREES = 6
"""With fewer for the error, its variance may well be out by a factor of two."""


@dataclass(frozen=True)
class TrialOptions:
    """What is asked of every trial. `terms` have the entries random.

    `unused` are the design's columns that they leave out, and `alarm` is the level at which each of those is tested.
    """

    terms: Terms
    checks: Collection[str] = ()
    lower_is_better: Collection[str] = ()
    excludes_outliers: bool = False
    copied_records: str = "error"
    unused: Sequence[str] = ()
    alarm: float = 0.0


@dataclass(frozen=True)
class Analysed:
    """`fixed` and `means` are None if the plots allow only the fit with entries `random`.

    `outliers` are among the plots of that fit, and `left_out` were taken out before it.
    """

    random: TrialFit
    outliers: Sequence[Outlier]
    left_out: Sequence[Outlier] = ()
    fixed: TrialFit | None = None
    means: Means | None = None
    notes: Sequence[Notice] = ()


def analyse(study: Study, options: TrialOptions) -> Analysed:
    """`study` has one trial and one trait. Raises `InputError` with the reason if nothing can be estimated."""
    study = _without_copies(study, options.copied_records)
    _check_replicated(study)
    blank = blank_columns(study, options.terms)
    notes = [_dropped(f"No plot has a value for {quoted(blank)}, so the model does without.")] if blank else []
    terms = without_columns(options.terms, blank)
    analysed = _with_means(_with_entries_random(study, terms, options.excludes_outliers), terms)
    return replace(analysed, notes=(*notes, *analysed.notes, *_cautions(analysed, options)))


def _without_copies(study: Study, policy: str) -> Study:
    ids = study.records.ids
    if policy == "keep" or not (copied := copied_records(positions(ids, ids), study.y[:, 0])).any():
        return study
    if policy == "error":
        raise copies_error(study.traits[0], copied, ids)
    return study.without(pl.DataFrame({"trait": study.traits[0], "record": study.records.numbering[copied]}), COPY)


def _check_replicated(study: Study) -> None:
    entries = len(set(study.records.ids))
    if entries == 1:
        raise InputError(
            "too_few_records", f"Only {quoted(study.records.ids[:1])} has a value: there is nothing to compare."
        )
    if entries == len(study.records):
        raise InputError(
            "unreplicated_trial",
            f"Each of the {entries:,} entries has one plot, so genetics cannot be told from error. Upload the plots of "
            "any repeated checks too, or give the raw plots of all the trials to a `fit`.",
        )


def _with_entries_random(study: Study, terms: Terms, excludes_outliers: bool) -> Analysed:
    left_out: list[Outlier] = []
    for rounds_left in reversed(range(1 + MOST_ROUNDS * excludes_outliers)):
        fit, notes = _fit(study.without(outlier_table(left_out), OUTLIER), terms, "random")
        outliers = outliers_of(fit.assembly, fit.solution)
        if not (outliers and rounds_left):
            break
        left_out += outliers
    return Analysed(fit, outliers, left_out, notes=notes)


def _with_means(analysed: Analysed, terms: Terms) -> Analysed:
    design = analysed.random.design
    try:
        _check_entry_count(len(design.population.ids))
        fit, notes = _fit(design.study, with_fixed_entries(terms, design.study), "fixed")
        means = adjusted_means(fit)
    except InputError as error:
        note = Notice("no_means", f"There are genetic values but no means, which need the entries fixed. {error}")
        return replace(analysed, notes=(*analysed.notes, note))
    return replace(analysed, fixed=fit, means=means, notes=(*analysed.notes, *notes))


def _check_entry_count(entries: int) -> None:
    if entries > MOST_DENSE:
        message = f"That takes at most {MOST_DENSE:,} entries in a trial, and this has {entries:,}."
        raise InputError("too_many_entries", message)


def _fit(study: Study, terms: Terms, entries: str) -> tuple[TrialFit, list[Notice]]:
    """A trial whose plots cannot carry the spatial trend goes on without it."""
    try:
        fit = fit_trial(design_of(study, terms))
    except InputError as error:
        if terms.spatial is None or error.code == "shared_positions":
            raise
        fit, notes = _fit(study, replace(terms, spatial=None), entries)
        return fit, [_dropped(f"With entries {entries}, the plots cannot support a spatial trend."), *notes]
    redundant = (fit.design.columns[j] for j in np.flatnonzero(fit.training.basis.redundant))
    names = [*fit.dropped, *(column.name for column in redundant if not column.level)]
    message = f"With entries {entries}, the plots cannot support {quoted(names, 12)}, so the model does without."
    return fit, [_dropped(message)] if names else []


def _dropped(message: str) -> Notice:
    return Notice("terms_dropped", message)


def _cautions(analysed: Analysed, options: TrialOptions) -> Iterator[Notice]:
    random = analysed.random
    means = analysed.means
    if lacking := int(np.sum(~random.design.usable)):
        yield Notice("plots_left_out", f"{lacking:,} of the plots lack a column of the model, and were left out.")
    if shared := _shared_positions(random):
        yield Notice("shared_positions", f"{shared:,} of the plots stand at the row and column of another entry's.")
    for column, share in omitted_columns(random, options.unused, options.alarm):
        yield Notice(
            "omitted_factor",
            f"The column {quoted([column])} explains {share:.0%} of what the model leaves. Name it in the model, or in "
            "`by` if it tells trials apart.",
        )
    if means is None:
        return
    entries = {random.design.population.ids[i] for i in random.training.individuals}
    if apart := sorted(entries - set(means.ids)):
        yield Notice(
            "disconnected_entries",
            f"{len(apart):,} of the entries have no mean, since no entry links their levels of the factors to the "
            f"others': {quoted(apart)}. If they were allotted at random, move that factor to `random`.",
        )
    if (degrees := means.allowance.degrees) < FEW_DEGREES:
        yield Notice(
            "few_error_degrees",
            f"The error rests on {degrees:.1f} degrees of freedom, so `se`, `weight`, `cv` and `lsd` are rough.",
        )


def _shared_positions(fit: TrialFit) -> int:
    """Several samples of one plot are no fault, nor are plots without a position."""
    if (surfaces := fit.design.record_terms.surfaces) is None:
        return 0
    records = fit.design.study.records.subset(fit.training.records)
    places = surfaces.places(records)
    plots = pl.DataFrame({"id": records.id_text, **places}).drop_nans(["row", "column"])
    return plots.n_unique() - plots.n_unique(list(places))
