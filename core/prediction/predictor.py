"""One trait's fit, reduced to what scoring needs. A fit's own candidates and a later batch are scored alike."""

from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np
from scipy import special
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import Notice
from kinfold.core.base.linear import Matrix, beside, row_squares
from kinfold.core.design.terms import Product
from kinfold.core.fitting.effects import Effects
from kinfold.core.fitting.errors import EquationErrors, Errors, KernelErrors
from kinfold.core.kernels.base import Relationship


class Relatives(Protocol):
    """How candidates (`rows`) are related to the training individuals (`columns`). Any `Relationship` will do."""

    def diagonal(self, rows: Ints) -> Floats: ...

    def features(self, rows: Ints) -> Floats: ...

    def block(self, rows: Ints, columns: Ints) -> Floats: ...

    def times(self, rows: Ints, columns: Ints, a: Floats) -> Floats: ...


@dataclass(frozen=True)
class Scores:
    """A row for each candidate: its position in the kernel, its genotype `terms`, and its ĝ and deviations `random`.

    `kinship` is Kii, and `imputed` the part of it that stands for the error of imputed dosages. `unexplained` and
    `cross` are σg² Kii - explained(k) and cross'k of `KernelErrors`. `allowance` is what the uncertainty of the
    variances adds to the error variance.
    """

    rows: Ints
    terms: Floats
    random: Floats
    kinship: Floats
    imputed: Floats
    unexplained: Floats
    cross: Floats
    allowance: Floats

    def of(self, candidates: Ints, centres: Floats) -> "Scores":
        """A candidate of -1 has no genetic value, and the `centres` of the genotype terms."""
        taken = {name: values.take(candidates, axis=0) for name, values in vars(self).items()}
        for name, values in taken.items():
            values[candidates < 0] = {"rows": -1, "terms": centres}.get(name, 0)
        return Scores(**taken)


@dataclass(frozen=True)
class Allowance:
    """For the uncertainty of the variances. With θ̄ the centre of the plausible ones, a genetic value's error is

        PEV(θ̄) + (ĝ(θ̄) - ĝ(θ̂))² + 2 (∂ĝ/∂θ)' Var(θ) (∂ĝ/∂θ)

    The last term counts twice because an estimated PEV runs low by just as much (Harville and Jeske 1992).
    K times the first column of `loads`, and the genotype terms times `slopes`, give ĝ(θ̄) - ĝ(θ̂). K times the other
    columns gives the derivatives. `errors` and `genetic_variance` are at θ̄, and `errors` is None if that is θ̂.
    """

    loads: Floats
    slopes: Floats
    errors: Errors | None
    genetic_variance: float


@dataclass(frozen=True)
class Predictor:
    """`products` and `centres` describe the genotype terms. Intervals use t with `df`, or if it is None the normal.

    `residuals` has the residual variance of a new record in each class of `residual_by`, and last of one in none.
    A fit that `reproduces` its records has a residual variance of zero. `notices` bear on all that is scored with it.
    """

    trait: str
    effects: Effects
    errors: Errors | None
    allowance: Allowance | None
    aliases: Floats
    products: tuple[Product, ...]
    centres: Floats
    variances: dict[str, float]
    residuals: Floats
    reproduces: bool
    genetic_sd: float
    df: int | None
    notices: tuple[Notice, ...]

    @property
    def genetic_variance(self) -> float:
        return self._variance_of("genetic")

    @property
    def interaction_variance(self) -> float:
        return self._variance_of("interaction")

    def _variance_of(self, role: str) -> float:
        return sum((self.variances[name] for name, loads in self.effects.random.items() if loads.role == role), 0.0)

    def score(self, relatives: Relatives | None, rows: Ints, terms: Floats, known: Floats | None = None) -> Scores:
        """`known` has `Scores.unexplained` where the caller has it already, and otherwise NaN."""
        count = len(rows)
        individuals = self.effects.individuals
        scores = Scores(
            rows,
            terms,
            random=np.zeros((count, 1)),
            kinship=np.full(count, np.nan),
            imputed=np.zeros(count),
            unexplained=np.full(count, 0 if self.errors else np.nan, float),
            cross=np.zeros((count, 0)),
            allowance=np.zeros(count),
        )
        if relatives is None:
            return scores
        doubts = self.allowance.loads if self.allowance else np.zeros((len(individuals), 0))
        values = relatives.times(rows, individuals, np.hstack([self.effects.genetic, doubts]))
        random, changes = np.hsplit(values, [self.effects.genetic.shape[1]])
        scores = replace(scores, random=random, kinship=relatives.diagonal(rows))
        if self.errors:
            scores = self._with_errors(scores, relatives, self.errors, self.genetic_variance, known)
        if self.allowance:
            scores = replace(scores, allowance=self._allowed(scores, relatives, self.allowance, changes))
        return scores

    def _with_errors(
        self, scores: Scores, relatives: Relatives, errors: Errors, variance: float, known: Floats | None = None
    ) -> Scores:
        if not isinstance(own := errors.genetic, KernelErrors):
            return replace(scores, unexplained=np.zeros(len(scores.rows)), cross=np.zeros((len(scores.rows), 0)))
        rows, individuals = scores.rows, self.effects.individuals
        if own.in_marker_space:
            F = relatives.features(rows)
            cross: Floats = F @ own.cross
            unexplained: Floats = variance * scores.kinship - own.explained(F)
        else:
            cross = relatives.times(rows, individuals, own.cross)
            unexplained = np.full(len(rows), np.nan) if known is None else known.copy()
            todo = np.flatnonzero(np.isnan(unexplained))
            unexplained[todo] = variance * scores.kinship[todo] - own.explained(
                relatives.block(rows[todo], individuals)
            )
        # An individual without a single call has Kii = 0, which would pass for certainty.
        return replace(scores, unexplained=np.where(scores.kinship > 0, unexplained, np.nan), cross=cross)

    def _allowed(self, scores: Scores, relatives: Relatives, allowance: Allowance, changes: Floats) -> Floats:
        shift = changes[:, 0] + (scores.terms - self.centres) @ allowance.slopes
        added = shift**2 + 2 * row_squares(changes[:, 1:])
        if allowance.errors:
            at_centre = self._with_errors(scores, relatives, allowance.errors, allowance.genetic_variance)
            added += replace(self, errors=allowance.errors).pev(at_centre) - self.pev(scores)
        return np.maximum(added, 0)

    def genetic_values(self, scores: Scores) -> Floats:
        return np.asarray(scores.random[:, 0] + (scores.terms - self.centres) @ self.effects.fixed[self._background :])

    def pev(self, scores: Scores) -> Floats:
        """The textbook's, which takes the variances as known."""
        background = csr_array((len(scores.rows), self._background))
        return self.error_variance(beside(background, scores.terms - self.centres), scores)

    def error_variance(self, X: Matrix, scores: Scores) -> Floats:
        """Var(x'(β̂ - β) + ĝ - g) for each row x of X, with that row of `scores`."""
        if self.errors is None:
            return np.full(X.shape[0], np.nan)
        if isinstance(self.errors.genetic, EquationErrors):
            estimated = self.errors.genetic.variances(csr_array(X), scores.rows)
        else:
            fixed = X @ self.errors.root
            estimated = row_squares(fixed - scores.cross if scores.cross.size else fixed)
        return np.asarray(np.maximum(scores.unexplained + estimated, 0))

    def margin(self, variance: Floats, level: float) -> Floats:
        """Half the width of an interval."""
        tail = (1 + level) / 2
        return np.asarray((special.stdtrit(self.df, tail) if self.df else special.ndtri(tail)) * np.sqrt(variance))

    def among(self, relationship: Relationship, place: Ints) -> "Predictor":
        """For a larger pedigree or kinship, which has the fit's individual i at `place[i]`."""

        def moved(errors: Errors | None) -> Errors | None:
            if errors is None or not isinstance(errors.genetic, EquationErrors):
                return errors
            return replace(errors, genetic=errors.genetic.among(relationship.inverse.matrix, place))

        allowance = self.allowance and replace(self.allowance, errors=moved(self.allowance.errors))
        return replace(self, effects=self.effects.renumbered(place), errors=moved(self.errors), allowance=allowance)

    @property
    def _background(self) -> int:
        return len(self.effects.fixed) - len(self.centres)


def joined(parts: list[Scores]) -> Scores:
    return Scores(**{name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])})
