"""The tables that describe one trait's fit."""

from collections import defaultdict
from dataclasses import replace

import numpy as np
import polars as pl
from scipy import special

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import row_squares, slices, wald_statistic
from kinfold.core.data.study import LEVEL
from kinfold.core.design.design import Design
from kinfold.core.design.population import markers_of
from kinfold.core.fitting.components import variance_table
from kinfold.core.kernels.genomic import GenomicRelationship, marker_scales
from kinfold.core.methods.method import TraitFit
from kinfold.core.mixed.terms import incidence_matrix
from kinfold.core.prediction.forecast import NewRecords, forecast
from kinfold.core.prediction.imputed import ImputationError
from kinfold.core.prediction.predictor import Predictor, Scores, joined
from kinfold.core.prediction.ranking import candidate_table, environment_table, reliability
from kinfold.core.scan.significance import coefficient_table

CANDIDATES_AT_ONCE = 5000


def fit_tables(fit: TraitFit, predictor: Predictor, lower_is_better: bool) -> dict[str, pl.DataFrame]:
    design = fit.training.design
    scores = _scores(fit, predictor)
    residuals = _residuals(fit, predictor, scores)
    tables = {
        "coefficients": _coefficients(fit, predictor),
        "variance_components": variance_table(fit.variances, predictor.trait),
        "residuals": residuals,
    }
    if design.terms.uses_genotypes or design.relationship:
        counts = np.bincount(fit.training.individual + 1, minlength=len(design.population.ids) + 1)[1:]
        candidates = candidate_table(predictor, design.population.ids, scores, LEVEL, lower_is_better)
        tables["predictions"] = candidates.insert_column(2, pl.Series("records", counts))
    if predictor.errors:
        tables["term_tests"] = _term_tests(fit, predictor.errors.root)
    if design.environments:
        tables["environment_predictions"] = _environments(fit, predictor, scores, lower_is_better)
    if fit.effects.classes:
        tables["random_effects"] = _random_effects(fit, predictor)
    if design.terms.uses_genotypes:
        tables["marker_effects"] = _marker_effects(fit)
    if fit.stages is not None:
        tables["stages"] = fit.stages
    tables["summary"] = _summary(fit, residuals, tables.get("predictions"))
    return {name: _of_trait(table, predictor.trait) for name, table in tables.items()}


def _of_trait(table: pl.DataFrame, trait: str) -> pl.DataFrame:
    return table if "trait" in table else table.with_columns(trait=pl.lit(trait)).select("trait", *table.columns)


def _scores(fit: TraitFit, predictor: Predictor) -> Scores:
    design, parts = fit.training.design, []
    everyone = np.arange(len(design.population.ids))
    known = np.full(len(design.population.ids), np.nan)
    if fit.inference and design.relationship:
        known[fit.effects.individuals] = fit.inference.unexplained()
    for part in slices(len(everyone), min(CANDIDATES_AT_ONCE, 2**26 // len(fit.training.individuals) + 1000)):
        design.study.workspace.within(0.9, 1).progress(part.start / len(everyone), "scoring the candidates")
        parts.append(predictor.score(design.relationship, everyone[part], design.scores[part], known[part]))
    if design.study.markers is None:
        return joined(parts)
    terms = design.genotype_terms
    genomic = design.terms.relationship == "genomic"
    error = ImputationError(design.study.markers, genomic, terms.scaling, terms.loadings)
    return error.added_to(joined(parts), predictor, design.population.genotype_rows)


def _coefficients(fit: TraitFit, predictor: Predictor) -> pl.DataFrame:
    """Reference levels have no row. A redundant term has one without numbers, as in R."""
    basis, columns = fit.training.basis, fit.training.design.columns
    se = np.sqrt(row_squares(predictor.errors.root)) if predictor.errors else np.full(len(columns), np.nan)
    estimate, se = np.where(basis.kept, [fit.effects.fixed, se], np.nan)
    table = coefficient_table([column.name for column in columns], estimate, se, len(fit.training.y) - basis.rank)
    note = pl.when(pl.Series(basis.redundant)).then(pl.lit("dropped: it repeats earlier terms in these records"))
    return table.with_columns(note=note).filter(basis.kept | basis.redundant)


def _term_tests(fit: TraitFit, root: Floats) -> pl.DataFrame:
    """Wald's F for each term, given all the others: b' Var(b)⁻¹ b over its degrees of freedom."""
    training = fit.training
    columns = defaultdict(list)
    for j in np.flatnonzero(training.basis.kept)[1:]:
        # Without its own name a column is equal to the others of its term, and to none of another kind of term.
        columns[replace(training.design.columns[j], name="")].append(j)
    wald = [wald_statistic(fit.effects.fixed[own], root[own]) for own in columns.values()]
    df = np.array([len(own) for own in columns.values()], int)
    residual_df = len(training.y) - training.basis.rank
    f = np.array(wald, float) / df
    table = pl.DataFrame({"term": pl.Series([column.term for column in columns], dtype=pl.String), "df": df})
    return table.with_columns(residual_df=pl.lit(residual_df, pl.Int64), f=f, p_value=special.fdtrc(df, residual_df, f))


def _residuals(fit: TraitFit, predictor: Predictor, scores: Scores) -> pl.DataFrame:
    """`lower` and `upper` are the interval for one more record with the same terms."""
    training, design = fit.training, fit.training.design
    records = training.records
    individual = design.individual[training.records]
    again = NewRecords(
        individual,
        design.background[records],
        codes={term.name: term.level[records] for term in design.random if term.name in fit.effects.classes},
        environment=_codes(design, design.terms.gxe)[records],
        residual=_codes(design, design.terms.residual_by)[records],
        weights=design.weights[records],
    )
    fitted, lower, upper = forecast(predictor, scores, again, LEVEL).to_numpy().T
    return pl.DataFrame(
        {
            "record": design.study.records.numbering[records],
            "id": pl.Series(design.study.records.ids).gather(records),
            "observed": training.y,
            "fitted": fitted,
            "residual": training.y - fitted,
            "leverage": fit.inference.leverage() if fit.inference else np.full(len(records), np.nan),
            "weight": again.weights * (1 if fit.robust_weights is None else fit.robust_weights),
            "lower": lower,
            "upper": upper,
        }
    ).sort("record")


def _codes(design: Design, column: str | None) -> Ints:
    return design.coded[column,].codes if column else np.full(len(design.usable), -1)


def _environments(fit: TraitFit, predictor: Predictor, scores: Scores, lower_is_better: bool) -> pl.DataFrame:
    training, design = fit.training, fit.training.design
    assert design.environments
    ids, labels = design.population.ids, design.environments.classes.labels
    counts = np.zeros((len(ids), len(labels)), int)
    pev = np.full((len(ids), len(labels)), np.nan)
    environment = incidence_matrix(design.environments.codes[training.records], len(labels))
    counts[training.individuals] = (training.Z.T @ environment).toarray()
    for k, own in enumerate(fit.inference.environment_pev(np.arange(len(ids))) if fit.inference else ()):
        design.study.workspace.progress(1, "scoring the candidates in each environment")
        pev[:, k] = own
    variance = predictor.genetic_variance + predictor.interaction_variance
    pev += variance * scores.imputed[:, None]
    prior = variance * scores.kinship[:, None]
    columns = {"records": counts, "pev": pev, "reliability": reliability(pev, prior)}
    table = environment_table(predictor, ids, scores, labels, lower_is_better)
    table = table.with_columns(**{name: values.T.ravel() for name, values in columns.items()})
    return table.select("trait", "environment", "id", "records", "genetic_value", "pev", "reliability", "rank")


def _random_effects(fit: TraitFit, predictor: Predictor) -> pl.DataFrame:
    design, tables = fit.training.design, []
    kernels = {term.name: term.kernel for term in design.random}
    for name, loads in fit.effects.classes.items():
        labels = pl.Series(kernels[name].ids).gather(loads.levels)
        pev = predictor.errors.classes[name][loads.levels] if predictor.errors else np.full(len(labels), np.nan)
        tables.append(pl.DataFrame({"term": name, "level": labels, "estimate": loads.values[:, 0], "pev": pev}))
    return pl.concat(tables)


def _marker_effects(fit: TraitFit) -> pl.DataFrame:
    """Each marker's whole slope in the genetic value: through K, the principal components, and as a fixed marker.

    A product of markers, or a fixed marker that was dropped as redundant, is in `coefficients` alone.
    """
    design, terms = fit.training.design, fit.training.design.genotype_terms
    markers = markers_of(design.study)
    components = terms.loadings.shape[1]
    slopes = fit.effects.fixed[design.background.shape[1] :]
    table = markers.genotypes.markers
    effects = np.zeros(len(table))
    listed = np.zeros(len(table), bool)
    if isinstance(design.relationship, GenomicRelationship):
        effects[markers.used] += design.relationship.marker_effects(fit.effects.individuals, fit.effects.genetic[:, 0])
        listed[markers.used] = True
    if components:
        effects[markers.used] += marker_scales(markers, terms.scaling) * (terms.loadings @ slopes[:components])
        listed[markers.used] = True
    kept = fit.training.basis.kept[design.background.shape[1] + components :]
    if single := [k for k, product in enumerate(terms.products) if len(product) == 1 and kept[k]]:
        rows = markers.named([terms.products[k][0] for k in single]).used
        np.add.at(effects, rows, slopes[components:][single])
        listed[rows] = True
    return table.select("marker", "chromosome", "position", "effect_allele", effect=effects).filter(listed)


def _summary(fit: TraitFit, residuals: pl.DataFrame, predictions: pl.DataFrame | None) -> pl.DataFrame:
    training, variances, study = fit.training, fit.variances, fit.training.design.study
    row = {
        "n": len(training.y),
        "excluded_records": len(study.records.phenotypes.ids) - len(training.y),
        "individuals": residuals["id"].n_unique(),
        "markers": len(study.markers or ()),
        "heritability": variances.heritability,
        "heritability_se": variances.heritability_se,
        "log_likelihood": variances.log_likelihood,
        "effective_parameters": residuals["leverage"].sum(),
        "converged": variances.converged,
        "mse": (residuals["residual"] ** 2).mean(),
        "mean_reliability": None if predictions is None else predictions["reliability"].fill_nan(None).mean(),
    }
    least_squares = _least_squares(residuals, training.basis.rank)
    if training.design.relationship or fit.stages is not None:
        least_squares = dict.fromkeys(least_squares, np.nan)
    return pl.DataFrame([row | least_squares], schema_overrides={"mean_reliability": pl.Float64})


def _least_squares(residuals: pl.DataFrame, rank: int) -> dict[str, float]:
    """As R's `lm` reports them: F tests all terms but the intercept."""
    y, e, w = (residuals[name].to_numpy() for name in ("observed", "residual", "weight"))
    left = w @ e**2
    total = w @ (y - np.average(y, weights=w)) ** 2
    df = len(y) - rank
    f = (total - left) / (rank - 1) / (left / df) if rank > 1 and left else np.nan
    return {
        "r_squared": 1 - left / total,
        "adjusted_r_squared": 1 - (left / df) / (total / (len(y) - 1)),
        "f": f,
        "f_p_value": special.fdtrc(rank - 1, df, f),
        "residual_se": np.sqrt(left / df),
    }
