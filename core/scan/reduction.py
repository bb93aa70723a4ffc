"""From the estimate of a null model to the plain arrays that a scan keeps of it."""

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.design.training import Training
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.components import Components
from kinfold.core.fitting.reported import Variances, variance_notices
from kinfold.core.fitting.settling import SETTLED
from kinfold.core.mixed.reml import Estimate
from kinfold.core.mixed.solution import Likelihood
from kinfold.core.mixed.terms import incidence_matrix
from kinfold.core.scan.absorbed import absorbed
from kinfold.core.scan.content import Content, content_of
from kinfold.core.scan.null import MeanRecords, Null
from kinfold.core.scan.residuals import TestChoice, shape_of
from kinfold.core.scan.scanner import scanner_of
from kinfold.core.screening.outliers import outliers_of


def null_of(
    assembly: Assembly, estimate: Estimate, likelihood: Likelihood, test: TestChoice, padded_to: Ints | None = None
) -> Null:
    (training,) = assembly.trainings
    design, solution, basis = training.design, estimate.solution, training.basis
    variances = Components(assembly, estimate, likelihood).of_trait(0)
    analysed = content_of(training)
    if padded_to is None:
        everyone, content = training.individuals, analysed
    else:
        everyone = padded_to
        identity = incidence_matrix(np.arange(len(everyone)), len(everyone))
        content = Content(design.population.genotype_rows[everyone], identity)
    sums = absorbed(training, solution, content, design.study.workspace.within(SETTLED, 1).progress)
    scanner = scanner_of(solution, content, sums)
    if training.one_record_each and design.terms.relationship != "single_step":
        diagonal = scanner.diagonals[1] / solution.residual_variance
        outliers = outliers_of(assembly, solution, np.searchsorted(everyone, training.individuals), diagonal)
    else:
        outliers = outliers_of(assembly, solution)
    beta = basis.effects(solution.beta[: basis.rank])
    return Null(
        trait=training.trait,
        grid_value=None,
        records=len(training.records),
        analysed=analysed.individuals,
        variances=variances,
        terms=[design.columns[j].name for j in np.flatnonzero(sums.reported)],
        beta=beta[sums.reported],
        root=sums.root / np.sqrt(solution.residual_variance),
        fixed_markers=design.genotype_terms.products,
        scanner=scanner,
        ratios=None,
        notices=(*training.notices, *variance_notices(variances, training.trait)),
        unresolved=estimate.unresolved,
        shape=shape_of(scanner, training.y, test),
        genetic_variance=_genetic_variance(training, beta, variances),
        choice=None,
        outliers=outliers,
        mean_records=_mean_records(training, beta),
    )


def _mean_records(training: Training, beta: Floats) -> MeanRecords:
    background = training.design.background[training.records]
    fitted = background @ np.nan_to_num(beta[: background.shape[1]])
    means = training.Z.T @ (training.y - fitted + fitted.mean()) / training.Z.sum(axis=0)
    rows = training.design.population.genotype_rows[training.individuals]
    return MeanRecords(rows[rows >= 0], means[rows >= 0])


def _genetic_variance(training: Training, beta: Floats, variances: Variances) -> float:
    """d σg², and the variance of what parent groups, components and fixed markers add. NaN for least squares."""
    scores = training.design.scores[training.individuals]
    fixed = scores @ (beta[len(beta) - scores.shape[1] :] * training.design.genotype_terms.additive)
    return float(variances.genetic_sd**2 + fixed.var())
