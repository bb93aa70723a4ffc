"""From a trait's fit to its predictor."""

from dataclasses import replace

import numpy as np

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import Notice
from kinfold.core.fitting.effects import Loads, as_kept, effects_of, loads_of
from kinfold.core.fitting.inference import inferences_of
from kinfold.core.fitting.inference.base import Inference
from kinfold.core.kernels.single_step import SingleStep
from kinfold.core.methods.method import TraitFit
from kinfold.core.mixed.uncertainty import Plausible
from kinfold.core.prediction.indirect import indirect_of
from kinfold.core.prediction.predictor import Allowance, Predictor

NO_ERRORS = Notice(
    "no_error_variances",
    "Iterated bagging has no formula for its errors, so `pev`, reliabilities, intervals and tests are null. "
    "A `validate` job measures how well it predicts.",
)


def predictor_of(fit: TraitFit) -> Predictor:
    training = fit.training
    design = training.design
    inference = fit.inference
    errors = inference.errors() if inference else None
    plausible = fit.plausible() if fit.plausible and design.relationship else None
    return Predictor(
        trait=training.trait,
        effects=fit.effects,
        errors=errors,
        allowance=_allowance(inference, plausible) if inference and plausible else None,
        indirect=indirect_of(fit, design.relationship) if isinstance(design.relationship, SingleStep) else None,
        draws=fit.draws,
        link=fit.link,
        average_background=float(fit.predict(training.records).background.mean()) if fit.link else np.nan,
        aliases=training.basis.aliases,
        record_terms=design.record_terms,
        genotype_terms=design.genotype_terms,
        weights=design.terms.weights,
        variances=fit.variances.of_effects,
        residuals=_residuals(fit, plausible),
        reproduces=fit.variances.reproduces,
        genetic_sd=_with_slopes(fit, fit.variances.genetic_sd, total=False),
        total_sd=_with_slopes(fit, fit.variances.total_sd, total=True),
        df=None if design.relationship else len(training.records) - training.basis.rank,
        notices=fit.notices if inference or fit.draws else (*fit.notices, NO_ERRORS),
    )


def _with_slopes(fit: TraitFit, sd: float, total: bool) -> float:
    """The standard deviation of a value whose random part has this one."""
    design = fit.training.design
    if not design.genotype_terms.columns:
        return sd
    slopes = fit.effects.fixed[design.background.shape[1] :] * (design.genotype_terms.additive | total)
    return float(np.hypot(np.nan_to_num(sd), np.std(design.scores[fit.training.individuals] @ slopes)))


def _allowance(inference: Inference, plausible: Plausible) -> Allowance:
    assembly = inference.assembly
    values = inference.values
    estimated = effects_of(assembly, inference.solution, inference.j)
    central = effects_of(assembly, plausible.solution, inference.j)

    def slopes_of(index: int) -> Loads:
        return as_kept(inference.terms[index], plausible.slopes(index)[:, :, None])

    slopes = loads_of(values.genetic + values.nonadditive, assembly, slopes_of, estimated.individuals)
    if individual := estimated.random.get("individual"):
        slopes |= loads_of(values.individual, assembly, slopes_of, individual.levels)
    shifts = {name: central.random[name].values - estimated.random[name].values for name in slopes}
    moved = plausible.solution is not inference.solution
    return Allowance(
        loads={
            name: replace(estimated.random[name], values=np.hstack([shifts[name], inference.scale * own]))
            for name, own in slopes.items()
        },
        slopes=(central.fixed - estimated.fixed)[inference.training.design.background.shape[1] :],
        errors=inferences_of(assembly, plausible.solution)[inference.j].errors(with_classes=False) if moved else None,
        variances=values.effect_variances(plausible.solution.covariances),
    )


def _residuals(fit: TraitFit, plausible: Plausible | None) -> Floats:
    """One estimated as zero takes its plausible value. A class without records takes the mean of the others."""
    variances = fit.variances.by_name
    if fit.inference and plausible:
        j = fit.inference.j
        solution = plausible.solution
        vanished = {each.name for each in fit.variances.components if each.boundary and not each.other_trait}
        for term, sigma in zip(solution.model.terms, solution.covariances, strict=True):
            if term.role == "residual" and term.name in vanished:
                variances[term.name] = float(fit.inference.scale**2 * sigma[j, j])
    names = [term.name for term in fit.training.design.random if term.role == "residual"]
    mean = np.mean([variances[name] for name in names if name in variances])
    return np.array([*(variances.get(name, mean) for name in names), mean])
