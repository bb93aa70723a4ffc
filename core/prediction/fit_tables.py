"""The tables that describe one trait's fit."""

from collections import defaultdict
from dataclasses import replace
from itertools import compress, pairwise

import numpy as np
import polars as pl
from scipy import special

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.linear import slices, wald_statistic
from kinfold.core.data.study import LEVEL
from kinfold.core.design.design import Design
from kinfold.core.design.links import markers_of
from kinfold.core.fitting.records import trend_of
from kinfold.core.fitting.reported import variance_table
from kinfold.core.methods.method import TraitFit
from kinfold.core.prediction.candidates import CELLS_AT_ONCE
from kinfold.core.prediction.environments import correlation_table, fitted_environments
from kinfold.core.prediction.forecast import NewRecords, forecast
from kinfold.core.prediction.hybrids import ability_table, parent_table
from kinfold.core.prediction.imputed import with_imputation_error
from kinfold.core.prediction.marker_slopes import fixed_slopes, random_slopes
from kinfold.core.prediction.predictor import CANDIDATES_AT_ONCE, Predictor, Subjects
from kinfold.core.prediction.ranking import Ranking, candidate_table
from kinfold.core.prediction.scores import Scores, joined
from kinfold.core.scan.significance import coefficient_table


def fit_tables(fit: TraitFit, predictor: Predictor, ranking: Ranking) -> dict[str, pl.DataFrame]:
    design = fit.training.design
    scores = _scores(fit, predictor)
    residuals = _residuals(fit, predictor, scores)
    tables = {
        "coefficients": _coefficients(fit),
        "variance_components": variance_table(fit.variances, predictor.trait),
        "residuals": residuals,
    }
    if design.terms.uses_genotypes or design.relationship:
        tables["predictions"] = _predictions(fit, predictor, scores, ranking)
    if design.population.hybrids:
        tables["combining_ability"] = ability_table(predictor, design.population.hybrids, ranking)
    if (root := fit.root) is not None:
        tables["term_tests"] = _term_tests(fit, root)
    if design.environments and (covariances := fit.variances.among_environments) is not None:
        tables["environment_predictions"] = fitted_environments(fit, predictor, scores, ranking.lower_is_better)
        tables["environment_correlations"] = correlation_table(covariances, design.environments.classes.labels)
    if fit.effects.of("individual", "class"):
        tables["random_effects"] = _random_effects(fit, predictor)
    if design.terms.uses_genotypes and not design.terms.parents:
        tables["marker_effects"] = _marker_effects(fit, predictor)
    tables |= fit.tables
    tables["summary"] = _summary(fit, residuals, tables.get("predictions"))
    return {name: _of_trait(table, predictor.trait) for name, table in tables.items()}


def _of_trait(table: pl.DataFrame, trait: str) -> pl.DataFrame:
    return table if "trait" in table else table.select(pl.lit(trait).alias("trait"), pl.all())


def _scores(fit: TraitFit, predictor: Predictor) -> Scores:
    design = fit.training.design
    everyone = np.arange(len(design.population.ids))
    workspace = design.study.workspace.within(0.9, 1)
    known = np.full(len(everyone), np.nan)
    at_once = len(everyone)
    if predictor.needs_blocks:
        at_once = min(CANDIDATES_AT_ONCE, CELLS_AT_ONCE // len(fit.training.individuals) + 1000)
        if fit.inference and design.relationship:
            known[fit.inference.individuals] = fit.inference.unexplained()
    parts = []
    for part in slices(len(everyone), at_once):
        progress = workspace.within(part.start / len(everyone), part.stop / len(everyone)).progress
        progress(0, "scoring the candidates")
        rows = everyone[part]
        subjects = Subjects(design.population.kernels, rows, design.scores[part], rows, known[part], progress)
        parts.append(predictor.score(subjects))
    scores = joined(parts)
    if design.study.markers is None:
        return scores
    genomic = design.terms.relationship == "genomic"
    return with_imputation_error(scores, predictor, design.study.markers, design.population.genotype_rows, genomic)


def _predictions(fit: TraitFit, predictor: Predictor, scores: Scores, ranking: Ranking) -> pl.DataFrame:
    population = fit.training.design.population
    counts = np.bincount(fit.training.individual + 1, minlength=len(population.ids) + 1)[1:]
    table = candidate_table(predictor, population.ids, scores, ranking)
    table = table.insert_column(2, pl.Series("records", counts))
    if population.hybrids:
        return table.hstack(parent_table(population.hybrids.pools[0].kernel.ids, population.hybrids.parents))
    if population.pedigree and population.relationship:
        return table.with_columns(inbreeding=population.relationship.carrier.diagonal(scores.rows) - 1)
    return table


def _coefficients(fit: TraitFit) -> pl.DataFrame:
    """Reference levels have no row. A redundant term has one without numbers, as in R."""
    basis = fit.training.basis
    columns = fit.training.design.columns
    estimate, se = np.where(basis.kept, [fit.effects.fixed, fit.standard_errors()], np.nan)
    table = coefficient_table([column.name for column in columns], estimate, se, len(fit.training.y) - basis.rank)
    note = pl.when(pl.Series(basis.redundant)).then(pl.lit("dropped: it repeats earlier terms in these records"))
    table = table.with_columns(note=note).filter(basis.kept | basis.redundant)
    if fit.link is None:
        return table
    names = [f"threshold[{below}|{above}]" for below, above in pairwise(fit.link.labels)]
    return pl.concat([table, pl.DataFrame({"term": names, "estimate": fit.link.thresholds})], how="diagonal")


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
    training = fit.training
    design = training.design
    records = training.records
    codes = {coded.classes.name: coded.codes[records] for coded in design.coded.values()}
    again = NewRecords(
        candidate=training.individual,
        dam=design.population.dam[records],
        background=design.background[records],
        codes=codes | {"individual": training.individual},
        smooth={term.name: term.Z[records] for term in design.random if term.role == "spatial"},
        environment=_codes(design, design.terms.gxe)[records],
        residual=_codes(design, design.terms.residual_by)[records],
        weights=design.weights[records],
    )
    fitted, lower, upper = forecast(predictor, scores, again, LEVEL).to_numpy().T[:3]
    return pl.DataFrame(
        {
            "record": design.study.records.numbering[records],
            "id": design.study.records.id_text.gather(records),
            "observed": training.y,
            "fitted": fitted,
            "residual": training.y - fitted,
            "leverage": fit.inference.leverage() if fit.inference else np.full(len(records), np.nan),
            "weight": again.weights * (1 if fit.robust_weights is None else fit.robust_weights),
            "lower": lower,
            "upper": upper,
            **_in_the_field(fit),
        }
    ).sort("record")


def _in_the_field(fit: TraitFit) -> dict[str, object]:
    """Where the plots lie under `spatial`, and the trend there."""
    design = fit.training.design
    records = fit.training.records
    if (surfaces := design.record_terms.surfaces) is None:
        return {}
    places = surfaces.places(design.study.records.subset(records))
    return {"field": "", **places, "trend": trend_of(design, fit.effects, records)}


def _codes(design: Design, column: str | None) -> Ints:
    return design.coded[column,].codes if column else np.full(len(design.usable), -1)


def _random_effects(fit: TraitFit, predictor: Predictor) -> pl.DataFrame:
    kernels = {term.name: term.kernel for term in fit.training.design.random}
    tables = []
    for name, loads in fit.effects.of("individual", "class").items():
        labels = pl.Series(kernels[name].ids).gather(loads.levels)
        pev = predictor.errors.classes[name][loads.levels] if predictor.errors else np.full(len(labels), np.nan)
        if predictor.draws:
            pev = predictor.draws.effects.random[name].values.var(axis=1, dtype=float)
        tables.append(pl.DataFrame({"term": name, "level": labels, "estimate": loads.values[:, 0], "pev": pev}))
    return pl.concat(tables)


def _marker_effects(fit: TraitFit, predictor: Predictor) -> pl.DataFrame:
    """Each marker's whole slope in the genetic value: through K, the principal components, and as a fixed marker.

    A product of markers, or a fixed marker that was dropped as redundant, is in `coefficients` alone.
    """
    design = fit.training.design
    terms = design.genotype_terms
    markers = markers_of(design.study)
    effects = fixed_slopes(predictor, markers, with_products=False)
    if design.terms.related_by_markers:
        rows = design.population.genotype_rows
        effects += random_slopes(predictor, markers, genotyped=rows[rows >= 0])
    _, _, kept = terms.split(fit.training.basis.kept[design.background.shape[1] :])
    fixed = [product[0] for product in compress(terms.products, kept) if len(product) == 1]
    listed = np.zeros(len(effects), bool)
    listed[markers.used] = design.terms.related_by_markers or design.terms.principal_components > 0
    listed[markers.named(fixed).used] = True
    table = markers.genotypes.markers.select("marker", "chromosome", "position", "effect_allele", effect=effects)
    table = table.filter(listed)
    if fit.marker_columns is None:
        return table
    sampled_columns = fit.marker_columns.with_columns(markers.table["marker"])
    is_fixed = pl.col("marker").is_in(fixed)
    return table.join(sampled_columns, "marker", how="left", maintain_order="left").with_columns(
        se=pl.when(~is_fixed).then("se"),
        inclusion_probability=pl.when(is_fixed).then(1.0).otherwise("inclusion_probability"),
    )


def _summary(fit: TraitFit, residuals: pl.DataFrame, predictions: pl.DataFrame | None) -> pl.DataFrame:
    training = fit.training
    variances = fit.variances
    study = training.design.study
    row = {
        "trait_type": "ordinal" if fit.link else "continuous",
        "n": len(training.y),
        "excluded_records": len(study.records.phenotypes.ids) - len(training.y),
        "individuals": residuals["id"].n_unique(),
        "markers": len(study.markers or ()),
        "heritability": variances.heritability,
        "heritability_se": variances.heritability_se,
        "entry_mean_heritability": variances.entry_mean_heritability,
        "gxe_rank": variances.gxe_rank or None,
        "variance_records": variances.records or None,
        "reliabilities": fit.inference and ("exact" if fit.inference.is_exact else "approximate"),
        "log_likelihood": variances.log_likelihood,
        "effective_parameters": residuals["leverage"].sum(),
        "converged": variances.converged,
        "mse": (residuals["residual"] ** 2).mean(),
        "mean_reliability": None if predictions is None else predictions["reliability"].fill_nan(None).mean(),
    }
    least_squares = _least_squares(residuals, training.basis.rank)
    if training.design.relationship or fit.inference is None:
        least_squares = dict.fromkeys(least_squares, np.nan)
    return pl.DataFrame(
        [row | least_squares | dict(fit.diagnostics)],
        schema_overrides={
            "mean_reliability": pl.Float64,
            "gxe_rank": pl.Int64,
            "variance_records": pl.Int64,
            "reliabilities": pl.String,
        },
    )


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
