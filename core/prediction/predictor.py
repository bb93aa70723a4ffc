"""One trait's fit, reduced to what scoring needs. A fit's own candidates and a later batch are scored alike."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from scipy import special

from kinfold.core.arrays import Floats, Ints
from kinfold.core.errors import Notice
from kinfold.core.linear import row_squares
from kinfold.core.models.effects import Effects
from kinfold.core.models.model import Errors, TraitFit
from kinfold.core.models.terms import Product

NO_ERRORS = Notice(
    "no_error_variances",
    "Iterated bagging has no formula for its errors, so `pev`, reliabilities, intervals and tests are null. "
    "A `validate` job measures how well it predicts.",
)


class Relatives(Protocol):
    """How candidates (`rows`) are related to the training individuals (`columns`). Any `Relationship` will do."""

    def diagonal(self, rows: Ints) -> Floats: ...

    def features(self, rows: Ints) -> Floats: ...

    def block(self, rows: Ints, columns: Ints) -> Floats: ...

    def times(self, rows: Ints, columns: Ints, a: Floats) -> Floats: ...


@dataclass(frozen=True)
class Scores:
    """A row for each candidate. `terms` are its genotype terms, and `random` (1 + environments) its ĝ and deviations.

    `kinship` is Kii. `unexplained` and `cross` are σg² Kii - explained(k) and cross'k of `Errors`, NaN without those.
    `imputed` is the part of Kii that stands for the error of imputed dosages.
    """

    terms: Floats
    random: Floats
    kinship: Floats
    unexplained: Floats
    cross: Floats
    imputed: Floats


@dataclass(frozen=True)
class Predictor:
    """`products` and `centres` describe the genotype terms. Intervals use t with `df`, or if it is None the normal.

    `notices` are the fit's, and bear on everything that is scored with it.
    """

    trait: str
    effects: Effects
    errors: Errors | None
    aliases: Floats
    products: tuple[Product, ...]
    centres: Floats
    variances: dict[str, float]
    genetic_sd: float
    df: int | None
    notices: tuple[Notice, ...]

    def score(self, relatives: Relatives | None, rows: Ints, terms: Floats, known: Floats | None = None) -> Scores:
        """`known` has `Scores.unexplained` where the caller has it already, and otherwise NaN."""
        errors, effects, count = self.errors, self.effects, len(rows)
        cross: Floats = np.zeros((count, errors.root.shape[1] if errors else 0))
        unexplained = np.full(count, np.nan) if known is None else known.copy()
        if relatives is None:
            unexplained[:] = 0 if errors else np.nan
            return Scores(terms, np.zeros((count, 1)), np.full(count, np.nan), unexplained, cross, np.zeros(count))
        kinship, todo = relatives.diagonal(rows), np.flatnonzero(np.isnan(unexplained))
        if errors is None:
            random = relatives.times(rows, effects.individuals, effects.genetic)
        elif errors.in_marker_space:
            F, random = relatives.features(rows), relatives.times(rows, effects.individuals, effects.genetic)
            cross, unexplained = F @ errors.cross, self.variances["genetic"] * kinship - errors.explained(F)
        else:
            both = relatives.times(rows, effects.individuals, np.hstack([effects.genetic, errors.cross]))
            random, cross = np.hsplit(both, [effects.genetic.shape[1]])
            k = relatives.block(rows[todo], effects.individuals)
            unexplained[todo] = self.variances["genetic"] * kinship[todo] - errors.explained(k)
        # An individual without a single call has Kii = 0, which would pass for certainty.
        return Scores(terms, random, kinship, np.where(kinship > 0, unexplained, np.nan), cross, np.zeros(count))

    def genetic_values(self, scores: Scores) -> Floats:
        return np.asarray(scores.random[:, 0] + (scores.terms - self.centres) @ self.effects.fixed[self._background :])

    def pev(self, scores: Scores) -> Floats:
        x = np.hstack([np.zeros((len(scores.terms), self._background)), scores.terms - self.centres])
        return self.error_variance(x, scores.unexplained, scores.cross)

    def error_variance(self, X: Floats, unexplained: Floats, cross: Floats) -> Floats:
        """Var(x'(β̂ - β) + ĝ - g) for each row x of X."""
        if self.errors is None:
            return np.full(len(X), np.nan)
        return np.asarray(np.maximum(unexplained + row_squares(X @ self.errors.root - cross), 0))

    def margin(self, variance: Floats, level: float) -> Floats:
        """Half the width of an interval."""
        tail = (1 + level) / 2
        return np.asarray((special.stdtrit(self.df, tail) if self.df else special.ndtri(tail)) * np.sqrt(variance))

    @property
    def _background(self) -> int:
        return len(self.effects.fixed) - len(self.centres)


def predictor_of(fit: TraitFit) -> Predictor:
    training, design = fit.training, fit.training.design
    terms, sd = design.genotype_terms, fit.variances.genetic_sd
    if terms.columns:
        fixed = design.scores[training.structure.individuals] @ fit.effects.fixed[-len(terms.columns) :]
        sd = float(np.hypot(np.nan_to_num(sd), fixed.std()))
    return Predictor(
        trait=training.trait,
        effects=fit.effects,
        errors=fit.inference.errors() if fit.inference else None,
        aliases=training.basis.aliases,
        products=terms.products,
        centres=terms.centres,
        variances=fit.variances.by_name,
        genetic_sd=sd,
        df=None if design.relationship else len(training.records) - training.basis.rank,
        notices=fit.notices if fit.inference else (*fit.notices, NO_ERRORS),
    )


def joined(parts: list[Scores]) -> Scores:
    return Scores(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})
