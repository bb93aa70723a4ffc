"""From the fits of a job's traits to its tables and its stored model."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import polars as pl

from kinfold.core.base.exclusions import gather
from kinfold.core.methods.method import Model, TraitFit
from kinfold.core.prediction.fit_tables import fit_tables
from kinfold.core.prediction.ranking import index_table
from kinfold.core.prediction.reduction import predictor_of
from kinfold.core.prediction.stored import save_model, save_predictor
from kinfold.core.prediction.stored_model import stored_model
from kinfold.core.screening.outliers import Outlier, outlier_table, outliers_of, outliers_under
from kinfold.worker.analysis import Context, Result
from kinfold.worker.jobs.fit.carried import of_individuals, trend_levels, trend_table, with_carried
from kinfold.worker.jobs.fit.spec import FitSpec, FitSummary
from kinfold.worker.studies.screening import with_outliers


def first_share(spec: FitSpec) -> float:
    """Of the progress. The first trait pays for K and its decomposition, and a joint model does all its work there."""
    return 0.9 if len(spec.traits) == 1 or spec.model.joint else 0.5


@dataclass(frozen=True)
class Tabulation:
    """The `carried` columns and the trend's `levels` are read before any fit, so that a fault in them shows at once."""

    spec: FitSpec
    model: Model
    context: Context
    carried: dict[str, pl.DataFrame]
    levels: pl.DataFrame | None

    @classmethod
    def of(cls, spec: FitSpec, model: Model, context: Context) -> "Tabulation":
        study = model.design.study
        carried = {column: of_individuals(column, study.pedigree, study.records) for column in spec.carry}
        if not spec.trend:
            return cls(spec, model, context, carried, None)
        levels = trend_levels(spec.trend, of_individuals(spec.trend, study.pedigree, study.records))
        return cls(spec, model, context, carried, levels)

    def result(self, fits: Iterable[TraitFit]) -> Result:
        spec = self.spec
        context = self.context
        design = self.model.design
        progress = context.workspace.within(first_share(spec), 0.95).progress
        parts = defaultdict(list)
        sds = dict[str, float]()
        notices = list(design.notices)
        for fit in fits:
            predictor = predictor_of(fit)
            save_predictor(predictor, len(sds), context.output)
            for name, table in fit_tables(fit, predictor, spec.ranking(predictor.trait)).items():
                parts[name].append(table)
            if "outliers" not in fit.tables:
                parts["outliers"].append(outlier_table(_outliers(fit, self.model.for_trait(len(sds)))))
            sds[predictor.trait] = predictor.sd(total=spec.value == "total_value")
            notices += predictor.notices
            progress(len(sds) / len(spec.traits), "fitting the traits")
            # The next trait's matrices should not have to sit beside this one's.
            del fit, predictor
        save_model(stored_model(design), context.output)
        tables = {name: pl.concat(each, how="diagonal_relaxed") for name, each in parts.items()}
        outliers = tables.pop("outliers")
        result = Result(self._completed(tables, sds), list(dict.fromkeys(notices)), keeps=_kept(spec))
        return with_outliers(result, outliers, context)

    def _completed(self, tables: dict[str, pl.DataFrame], sds: dict[str, float]) -> dict[str, pl.DataFrame]:
        spec = self.spec
        design = self.model.design
        summary = tables["summary"].with_columns(method=pl.lit(spec.model.method), rank_by=pl.lit(spec.value))
        tables["summary"] = summary.select(
            name if name in summary else pl.lit(None, pl.Float64).alias(name) for name in FitSummary.model_fields
        )
        tables["excluded"] = gather([design.excluded, design.without_values()])
        if spec.index:
            weights = spec.index.raw_weights(sds, spec.direction)
            tables["index"] = index_table(tables["predictions"], weights, spec.value)
        if self.levels is not None:
            tables["trend"] = trend_table(tables["predictions"], self.levels)
        ranked = (name for name in ("predictions", "index") if name in tables)
        return tables | {name: with_carried(tables[name], self.carried) for name in ranked}


def _outliers(fit: TraitFit, model: Model) -> list[Outlier]:
    """A score has none: its rare values are the measurement. Those of a joint fit come with its first trait."""
    if fit.link or (fit.inference and fit.inference.j):
        return []
    if fit.inference:
        return outliers_of(fit.inference.assembly, fit.inference.solution)
    return outliers_under(model.design, model.method.variances)


def _kept(spec: FitSpec) -> list[str]:
    """The datasets that `predict` reads again."""
    pedigree = spec.data.pedigree if spec.model.terms.relationship == "single_step" else None
    return [dataset for dataset in (spec.data.genotypes, pedigree) if dataset]
