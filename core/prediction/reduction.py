"""From a trait's fit to its predictor."""

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import Notice
from kinfold.core.fitting.effects import effects_of
from kinfold.core.fitting.inference import Inference, inference_of
from kinfold.core.methods.method import TraitFit
from kinfold.core.mixed.uncertainty import Plausible
from kinfold.core.prediction.predictor import Allowance, Predictor

NO_ERRORS = Notice(
    "no_error_variances",
    "Iterated bagging has no formula for its errors, so `pev`, reliabilities, intervals and tests are null. "
    "A `validate` job measures how well it predicts.",
)


def predictor_of(fit: TraitFit) -> Predictor:
    training, design, inference = fit.training, fit.training.design, fit.inference
    terms, sd = design.genotype_terms, fit.variances.genetic_sd
    if terms.columns:
        fixed = design.scores[training.individuals] @ fit.effects.fixed[-len(terms.columns) :]
        sd = float(np.hypot(np.nan_to_num(sd), fixed.std()))
    errors = inference.errors() if inference else None
    plausible = fit.plausible() if fit.plausible and design.relationship else None
    return Predictor(
        trait=training.trait,
        effects=fit.effects,
        errors=errors,
        allowance=_allowance(inference, plausible) if inference and plausible else None,
        aliases=training.basis.aliases,
        products=terms.products,
        centres=terms.centres,
        variances=fit.variances.by_name,
        residuals=_residuals(fit, plausible),
        reproduces=fit.variances.reproduces,
        genetic_sd=sd,
        df=None if design.relationship else len(training.records) - training.basis.rank,
        notices=fit.notices if inference else (*fit.notices, NO_ERRORS),
    )


def _allowance(inference: Inference, plausible: Plausible) -> Allowance:
    assembly = inference.assembly
    j = inference.j
    genetic = inference.related[0]
    estimated = effects_of(assembly, inference.solution, j)
    central = effects_of(assembly, plausible.solution, j)
    shift = central.genetic[:, 0] - estimated.genetic[:, 0]
    moved = plausible.solution is not inference.solution
    return Allowance(
        loads=np.column_stack([shift, inference.scale * plausible.slopes(genetic)[:, j]]),
        slopes=(central.fixed - estimated.fixed)[assembly.design.background.shape[1] :],
        errors=inference_of(assembly, plausible.solution, j).errors(with_classes=False) if moved else None,
        genetic_variance=float(inference.scale**2 * plausible.solution.covariances[genetic][j, j]),
    )


def _residuals(fit: TraitFit, plausible: Plausible | None) -> Floats:
    """One estimated as zero takes its plausible value. A class without records takes the mean of the others."""
    variances = fit.variances.by_name
    if fit.inference and plausible:
        j, solution = fit.inference.j, plausible.solution
        vanished = {each.name for each in fit.variances.components if each.boundary and not each.other_trait}
        for term, sigma in zip(solution.model.terms, solution.covariances, strict=True):
            if term.name in vanished:
                variances[term.name] = float(fit.inference.scale**2 * sigma[j, j])
    names = [term.name for term in fit.training.design.random if term.role == "residual"]
    mean = np.mean([variances[name] for name in names if name in variances])
    return np.array([*(variances.get(name, mean) for name in names), mean])
