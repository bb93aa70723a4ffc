"""The loci of one null model: which markers are looked at, and under which model they are tested given one another."""

from dataclasses import replace

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Floats, Ints
from kinfold.core.data.markers import Markers
from kinfold.core.scan.conditional import Conditional, moments_of, without_effects
from kinfold.core.scan.null import Null
from kinfold.core.scan.residuals import MarkerTests
from kinfold.core.scan.scanner import scan
from kinfold.core.scan.stepwise import LINKED_FROM, Stepwise

MOST_LOCI = 50
MOST_MARKERS = 5000
MOST_DOSAGES = 2**26
"""The search holds its markers' dosages whole, and must not take the memory that the scan was admitted with."""
SUGGESTIVE = 3
"""A marker that misses the threshold by more powers of ten is too far behind any lead to be in its credible set."""
NO_SETS = pl.DataFrame(
    schema={
        **dict.fromkeys(("lead", "row"), pl.Int64),
        **dict.fromkeys(("effect", "se", "neg_log10_p", "probability"), pl.Float64),
        **dict.fromkeys(("saddlepoint", "cut_short"), pl.Boolean),
    }
)
"""A row for each marker of each credible set, with its test given the other leads. `lead` and `row` are rows of the
genotypes. The search was `cut_short` if it met a limit."""


def credible_sets(null: Null, markers: Markers, tests: MarkerTests, threshold: float) -> pl.DataFrame:
    """As `NO_SETS`, from the `tests` of these `markers` under `null`."""
    strength = np.nan_to_num(tests.neg_log10_p)
    if null.choice:
        # Beside a cofactor, its own locus shows only in the scan that chose it.
        earlier = null.choice.tests
        strength = np.fmax(strength, earlier.neg_log10_p[np.searchsorted(earlier.row, tests.row)])
    bar = -np.log10(threshold)
    significant = strength >= bar
    if not significant.any():
        return NO_SETS
    chosen = _looked_at(markers, strength, bar, min(MOST_MARKERS, MOST_DOSAGES // len(null.scanner.individuals)))
    conditional = _conditional(null, markers.subset(chosen), tests.subset(chosen), significant[chosen])
    most = int(np.clip(conditional.scanner.df[0] // 2, 1, MOST_LOCI))
    regions = Stepwise(conditional, significant[chosen], bar, most).regions()
    cut_short = len(regions) == most or bool(significant[chosen].sum() < significant.sum())
    sets = (region.credible_set().with_columns(cut_short=cut_short).select(NO_SETS.columns) for region in regions)
    return pl.concat([NO_SETS, *sets])


def leads_of(sets: pl.DataFrame) -> pl.DataFrame:
    """Their own rows, the strongest first."""
    return sets.filter(pl.col("row") == pl.col("lead")).sort(-pl.col("neg_log10_p"), "lead")


def without_echoes(null: Null, markers: Markers, sets: pl.DataFrame, threshold: float) -> pl.DataFrame:
    """Of sets that were found for each chromosome by itself, without those that repeat another chromosome's.

    The lead of such a set is linked to stronger ones elsewhere, as a misplaced marker is, and given those it is not
    significant under `null`, the model of the whole genome.
    """
    rows = leads_of(sets)["lead"].to_numpy()
    if len(rows) < 2:
        return sets
    leads = replace(markers, used=rows)
    conditional = _conditional(null, leads, None, np.ones(len(rows), bool))
    chromosome = leads.table["chromosome"].fill_null("").to_numpy()
    kept: list[int] = []
    for lead in range(len(rows)):
        linked = (conditional.r_squared(lead) >= LINKED_FROM) & (chromosome != chromosome[lead])
        stronger = [other for other in kept if linked[other]]
        if not stronger or conditional.tests(np.array([lead]), stronger).neg_log10_p[0] >= -np.log10(threshold):
            kept.append(lead)
    return sets.filter(pl.col("lead").is_in(rows[kept].tolist()))


def _looked_at(markers: Markers, strength: Floats, bar: float, most: int) -> Ints:
    """Of too many, the significant go first, and chromosomes take turns, so that one peak cannot fill the room."""
    places = np.flatnonzero(strength > max(bar - SUGGESTIVE, 0))
    if len(places) <= most:
        return places
    table = markers.subset(places).table.select("chromosome", strength=strength[places])
    turn = table.select(pl.col("strength").rank("ordinal", descending=True).over("chromosome")).to_series()
    return np.sort(places[np.lexsort((turn.to_numpy(), strength[places] < bar))[:most]])


def _conditional(null: Null, markers: Markers, tests: MarkerTests | None, significant: Bools) -> Conditional:
    """Significant cofactors leave the model, which keeps its variances, and compete as leads like any other marker."""
    scanner, ratios, shape = null.scanner, null.ratios, null.shape
    names = set(markers.table["marker"].filter(significant))
    cofactors = [j for j in range(len(null.terms) - null.cofactors, len(null.terms)) if null.terms[j] in names]
    if cofactors and null.choice:
        scanner = without_effects(scanner, null.root[cofactors], null.beta[cofactors])
        ratios = None
        shape = replace(shape, test="saddlepoint") if null.choice.tests.saddlepoint.any() else shape
    own = scan(ratios.scanner if ratios else scanner, markers) if cofactors or ratios or not tests else tests
    return Conditional(scanner, ratios, shape, markers, moments_of(own.effect, own.se, own.residual_variance))
