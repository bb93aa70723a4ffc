"""Fixed markers chosen by a scan. It sees the training records alone, so validation pays for the choice."""

import numpy as np

from kinfold.core.errors import InputError, quoted
from kinfold.core.mixed.gls import Solution
from kinfold.core.models.basis import basis_of
from kinfold.core.models.population import markers_of
from kinfold.core.models.terms import MarkerRule
from kinfold.core.models.training import Training
from kinfold.core.scan.scanner import scan, scanner_of
from kinfold.core.scan.significance import neg_log10_p
from kinfold.core.workspace import Progress


def with_chosen_markers(training: Training, null: Solution, rule: MarkerRule, progress: Progress) -> Training:
    """A chosen marker that repeats earlier ones in the training records is no part of the model."""
    design, markers = training.design, markers_of(training.design.study)
    individuals = design.population.genotype_rows[training.structure.individuals]
    scanner = scanner_of(null, individuals)
    markers = markers.subset(markers.testable(markers.among(individuals))[0])
    tests = scan(scanner, markers, progress)
    strength = np.abs(tests.effect[0] / tests.se[0])
    names, strength = markers.table["marker"].to_numpy()[~np.isnan(strength)], strength[~np.isnan(strength)]
    # Rounding makes identical markers tie, and then their names decide, whatever their order in the file.
    order = np.lexsort((names.astype(str), -strength.round(8)))
    if rule.significant is not None and len(names):
        order = order[neg_log10_p(strength[order], scanner.df[0]) >= np.log10(len(names) / rule.significant)]
    chosen = tuple((str(name),) for name in names[order[: rule.top]])
    if not chosen:
        return training
    wider = design.with_markers(chosen)
    basis = basis_of(wider.X(training.records), wider.columns)[0]
    if basis.rank >= len(training.y):
        raise InputError(
            "too_few_records",
            f"`fixed_markers` chose {len(chosen):,} markers for {quoted([training.trait])}, which is more than its "
            f"{len(training.y):,} training records can fit. Use a smaller `top`.",
        )
    kept = basis.kept[-len(chosen) :]
    return training.under(design.with_markers(tuple(name for name, keep in zip(chosen, kept, strict=True) if keep)))
