"""Fixed markers chosen by a scan. It sees the training records alone, so validation pays for the choice."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import InputError, quoted
from kinfold.core.base.forms import QuadraticForm
from kinfold.core.base.linear import product, row_squares
from kinfold.core.base.workspace import Progress, no_progress
from kinfold.core.data.markers import Markers
from kinfold.core.design.basis import basis_of
from kinfold.core.design.design import Design
from kinfold.core.design.links import markers_of
from kinfold.core.design.terms import MarkerRule, Product
from kinfold.core.design.training import Training
from kinfold.core.fitting.settling import settling_progress
from kinfold.core.kernels.single_step import SingleStep
from kinfold.core.mixed.solution import Solution
from kinfold.core.scan.absorbed import absorbed
from kinfold.core.scan.content import content_of
from kinfold.core.scan.per_marker import RatioGrid
from kinfold.core.scan.residuals import RETESTED_BELOW, MarkerTests, Shape, marker_tests, shape_of
from kinfold.core.scan.scanner import LEAST_BLOCK, Moments, Scanner, scan, scanner_of, tests_of
from kinfold.core.scan.significance import neg_log10_p

ROUNDING = 0.01
"""More than single precision can change a -log₁₀ p."""


@dataclass(frozen=True)
class Choice:
    """The `tests` that chose the markers, and how many `cofactors` they added to the end of the fixed effects."""

    tests: MarkerTests
    cofactors: int


def with_chosen_markers(training: Training, null: Solution) -> Training:
    design = training.design
    assert design.terms.marker_rule
    content = content_of(training)
    scanner = scanner_of(null, content, absorbed(training, null, content, no_progress))
    shape = shape_of(scanner, training.y)
    rule = design.terms.marker_rule

    def tested(some: Markers) -> MarkerTests:
        return marker_tests(scanner, shape, some, scan(scanner, some, progress))

    markers = _testable(training, scanner)
    progress = settling_progress(design)
    most = _most_strength(scanner, markers, progress)
    if rule.top:
        likeliest = markers.subset(np.sort(np.argsort(-np.nan_to_num(most, posinf=0))[: 2 * rule.top]))
        needed = np.sort(np.nan_to_num(tested(likeliest).neg_log10_p))[-rule.top :].min(initial=np.inf)
    else:
        needed = np.log10(max(np.isfinite(most).sum(), 1) / (rule.significant or 1))
    if shape.test == "saddlepoint":
        needed = min(needed, -np.log10(RETESTED_BELOW))
    passed_over = most < needed - ROUNDING
    markers = markers.subset(~passed_over)
    return with_cofactors(training, _chosen(markers, tested(markers), rule, int(passed_over.sum())))


def _most_strength(scanner: Scanner, markers: Markers, progress: Progress) -> Floats:
    """A bound on each marker's -log₁₀ p by the t test, which spares most of them the test. Infinite if there is none.

    x'V⁻¹x = |Hx|² is at least what the first third of the rows of a triangular H give, for a ninth of the work.
    """
    form = scanner.form
    most = np.full(len(markers), np.inf)
    if scanner.backsolved or not form.triangular:
        return most
    k = len(form.factor) // 3 + 1
    H = np.asfortranarray(form.factor[:k, :k], np.float32)
    head = QuadraticForm(np.zeros(k), H, form.weights[0, :k], triangular=True)
    length = np.sqrt(scanner.total[0])
    linear = scanner.linear.T
    for block in markers.blocks(len(scanner.individuals), np.float32, light=True, least=LEAST_BLOCK):
        progress(block.start / len(markers), "testing markers")
        x = scanner.dosages(markers.subset(block), np.float32)
        whole = head(x[:, :k])
        sums = product(x, linear)
        xx = whole - row_squares(sums[:, 1:])
        moments = Moments(np.where(xx > 0.01 * whole, xx, np.nan), sums[:, 0] * length)
        tests = tests_of(moments, scanner.total, scanner.df)
        most[block] = np.nan_to_num(neg_log10_p(tests.effect / tests.se, scanner.df[0]), nan=np.inf, posinf=np.inf)
    return most


def _testable(training: Training, scanner: Scanner) -> Markers:
    markers = markers_of(training.design.study)
    return markers.subset(markers.testable(markers.among(scanner.individuals))[0])


def tests_of_all(
    training: Training, scanner: Scanner, shape: Shape, ratios: RatioGrid | None = None
) -> tuple[Markers, MarkerTests]:
    """The markers that can be tested on these records, and their tests."""
    markers = _testable(training, scanner)
    progress = settling_progress(training.design)
    tests = scan(ratios.scanner, markers, progress, ratios.tests) if ratios else scan(scanner, markers, progress)
    return markers, marker_tests(scanner, shape, markers, tests, per_marker=bool(ratios))


def choose_markers(training: Training, scanner: Scanner, rule: MarkerRule, shape: Shape) -> tuple[Training, Choice]:
    markers, tests = tests_of_all(training, scanner, shape)
    wider = with_cofactors(training, _chosen(markers, tests, rule))
    return wider, Choice(tests, len(wider.design.columns) - len(training.design.columns))


def _chosen(markers: Markers, tests: MarkerTests, rule: MarkerRule, passed_over: int = 0) -> list[str]:
    """Strongest first. Markers that were `passed_over` count among the tests of Bonferroni's threshold."""
    tested = ~np.isnan(tests.se)
    names = markers.table["marker"].to_numpy()[tested]
    strength = tests.neg_log10_p[tested]
    # Rounding makes identical markers tie, and then their names decide, whatever their order in the file.
    order = np.lexsort((names.astype(str), -strength.round(6)))
    if rule.significant is not None and len(names):
        order = order[strength[order] >= np.log10((len(names) + passed_over) / rule.significant)]
    return list(names[order[: rule.top]])


def with_cofactors(training: Training, names: Iterable[str]) -> Training:
    """A chosen marker that repeats earlier ones in the training records is no part of the model."""
    if not (chosen := tuple((str(name),) for name in names)):
        return training
    design = training.design
    wider = _with_markers(design, chosen)
    basis = basis_of(wider.X(training.records), wider.columns)
    if basis.rank >= len(training.y):
        raise InputError(
            "too_few_records",
            f"`fixed_markers` chose {len(chosen):,} markers for {quoted([training.trait])}, which is more than its "
            f"{len(training.y):,} training records can fit. Use a smaller `top`.",
        )
    kept = basis.kept[-len(chosen) :]
    return training.under(_with_markers(design, tuple(name for name, keep in zip(chosen, kept, strict=True) if keep)))


def _with_markers(design: Design, chosen: tuple[Product, ...]) -> Design:
    """In a single step, a relative without genotypes has its expected dosages, as it has in the tests."""
    wider = design.with_markers(chosen)
    H = design.relationship
    if not chosen or not isinstance(H, SingleStep):
        return wider
    centres = wider.genotype_terms.centres[-len(chosen) :]
    x = wider.scores[H.genotyped, -len(chosen) :] - centres
    expected = H.A.times(np.arange(len(wider.scores)), H.genotyped, H.A22.inverse_times(x))
    return replace(wider, scores=np.hstack([design.scores, centres + expected]))
