"""The multi-locus mixed model (Segura et al. 2012): the leads become cofactors, and the genome is scanned again.

With the large loci fixed, the variances are those of the rest, and loci that the large ones hid can show.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kinfold.core.base.arrays import fieldwise
from kinfold.core.base.errors import InputError, Notice, quoted
from kinfold.core.design.training import Training
from kinfold.core.scan.loci import credible_sets
from kinfold.core.scan.null import Null
from kinfold.core.scan.residuals import MarkerTests
from kinfold.core.scan.selection import Choice, tests_of_all, with_cofactors

MOST_ROUNDS = 10

Refit = Callable[[Training, Choice], Null]


def with_leads(training: Training, null: Null, alpha: float, refit: Refit) -> Null:
    """The model whose cofactors are the leads of its own scan."""
    tried: list[list[int]] = []
    while null.variances.converged:
        markers, tests = tests_of_all(training, null.scanner, null.shape, null.ratios)
        strongest = _stronger(tests, null.choice.tests) if null.choice else tests
        threshold = alpha / max(np.isfinite(strongest.se).sum(), 1)
        leads = sorted(set(credible_sets(null, markers, tests, threshold)["lead"]))
        if not leads or leads in tried:
            break
        if len(tried) == MOST_ROUNDS:
            return _stopped(null, f"its leads still changed after {MOST_ROUNDS} rounds")
        tried.append(leads)
        try:
            wider = with_cofactors(training, markers.genotypes.markers["marker"].gather(leads))
        except InputError as error:
            if error.code != "perfect_fit":
                raise
            return _stopped(null, "its leads leave nothing of the trait to explain")
        null = refit(wider, Choice(strongest, len(wider.design.columns) - len(training.design.columns)))
    return null


def _stronger(tests: MarkerTests, earlier: MarkerTests) -> MarkerTests:
    later = tests.neg_log10_p > np.nan_to_num(earlier.neg_log10_p)
    return fieldwise(lambda own, other: np.asarray(np.where(later, own, other)), tests, earlier)


def _stopped(null: Null, reason: str) -> Null:
    message = f"`multi_locus` stopped early for {quoted([null.trait])}: {reason}. Not every lead is a cofactor."
    return replace(null, notices=(*null.notices, Notice("multi_locus_stopped", message)))
