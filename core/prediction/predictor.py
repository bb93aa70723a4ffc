"""One trait's fit, reduced to what scoring needs. A fit's own candidates and a later batch are scored alike."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
from scipy import special
from scipy.sparse import csr_array

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import Notice
from kinfold.core.base.linear import Matrix, beside, row_squares, slices
from kinfold.core.base.workspace import Progress, no_progress
from kinfold.core.design.fixed import GenotypeTerms, RecordTerms
from kinfold.core.fitting.assembly import RELATED
from kinfold.core.fitting.effects import Draws, Effects, Kernels, Loads, moved, through_kernels
from kinfold.core.fitting.errors import Errors, KernelErrors, TabulatedErrors, ValueErrors
from kinfold.core.fitting.liability import Link
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.marker_effects import MarkerEffects
from kinfold.core.mixed.terms import Role
from kinfold.core.prediction.indirect import Indirect
from kinfold.core.prediction.scores import Score, Scores

CANDIDATES_AT_ONCE = 5000


@dataclass(frozen=True)
class Subjects:
    """Candidates at `rows` of the `kernels`, with their genotype `terms`.

    `members` are their positions in the fit's population, or -1. `known` has `Score.unexplained` of the genetic value
    where the caller has it already, and otherwise NaN.
    """

    kernels: Kernels
    rows: Ints
    terms: Floats
    members: Ints
    known: Floats | None = None
    progress: Progress = no_progress


@dataclass(frozen=True)
class Allowance:
    """For the uncertainty of the variances. With θ̄ the centre of the plausible ones, a value's error is

        PEV(θ̄) + (ĝ(θ̄) - ĝ(θ̂))² + 2 (∂ĝ/∂θ)' Var(θ) (∂ĝ/∂θ)

    The last term counts twice because an estimated PEV runs low by just as much (Harville and Jeske 1992).
    The first column of the `loads`, and the genotype terms times `slopes`, give ĝ(θ̄) - ĝ(θ̂). The other columns give
    the derivatives. `errors` and `variances` are at θ̄, and `errors` is None if that is θ̂.
    """

    loads: Mapping[str, Loads]
    slopes: Floats
    errors: Errors | None
    variances: Mapping[str, float]


@dataclass(frozen=True)
class Predictor:
    """`variances` are those of the `effects`, for each unit of K. Intervals use t with `df`, or else the normal.

    `residuals` has the residual variance of a new record in each class of `residual_by`, and last of one in none.
    A score has a `link`, and `average_background` is the liability of its average record without any genetic value.
    A fit that `reproduces` its records has a residual variance of zero. `notices` bear on all that is scored with it.
    """

    trait: str
    effects: Effects
    errors: Errors | None
    allowance: Allowance | None
    indirect: Indirect | None
    draws: Draws | None
    link: Link | None
    average_background: float
    aliases: Matrix
    record_terms: RecordTerms
    genotype_terms: GenotypeTerms
    weights: str | None
    variances: Mapping[str, float]
    residuals: Floats
    reproduces: bool
    genetic_sd: float
    total_sd: float
    df: int | None
    notices: tuple[Notice, ...]

    def variance_of(self, role: Role) -> float:
        return sum((self.variances[name] for name in self.effects.of(role)), 0.0)

    def sd(self, total: bool) -> float:
        return self.total_sd if total else self.genetic_sd

    @property
    def slopes(self) -> Floats:
        """Of the genotype terms."""
        return self.effects.fixed[self._background :]

    @property
    def has_total(self) -> bool:
        """Whether the total value is more than the genetic."""
        return bool(self.effects.of("nonadditive", "individual")) or self.genotype_terms.heterozygosity

    @property
    def needs_blocks(self) -> bool:
        """Whether the errors need each candidate's relationships to the training individuals."""
        errors = [self.errors.genetic, self.errors.whole] if self.errors else []
        return any(isinstance(each, KernelErrors) and not each.in_marker_space for each in errors)

    def score(self, subjects: Subjects) -> Scores:
        scores = self._at_estimates(subjects, self.effects.of_relatives(subjects.kernels, subjects.rows))
        return self._allowed(scores, subjects, self.allowance) if self.allowance else scores

    def _at_estimates(self, subjects: Subjects, effects: Mapping[Role, Floats]) -> Scores:
        zeros = np.zeros((len(subjects.rows), 1))
        diagonal = cache(lambda name: self._diagonal(subjects, name))
        kinship = diagonal("markers" if "markers" in self.effects.random else "genetic")

        def score(errors: ValueErrors | None, roles: tuple[Role, ...], known: Floats | None = None) -> Score:
            priors = (self.variances[name] * diagonal(name) for name in self.effects.of(*roles))
            prior = sum(priors, zeros[:, 0]) if subjects.kernels else np.full(len(zeros), np.nan)
            random = sum(effects.get(role, zeros) for role in roles)
            unexplained, cross = self._errors(errors, subjects, prior, known)
            # An individual without a single call has Kii = 0, which would pass for certainty.
            unexplained = np.where(kinship == 0, np.nan, unexplained)
            return Score(np.asarray(random)[:, 0], prior, unexplained, cross, zeros[:, 0], self._drawn(subjects))

        genetic = total = score(self.errors.genetic if self.errors else None, ("genetic",), subjects.known)
        if self.effects.of("nonadditive"):
            total = score(self.errors.whole if self.errors else None, ("genetic", "nonadditive"))
        individual = self.effects.random.get("individual")
        own = self.errors.own if self.errors else None
        return Scores(
            subjects.rows,
            subjects.terms,
            genetic,
            total,
            individual=(individual.at(subjects.members) if individual else zeros)[:, 0],
            members=subjects.members,
            own=zeros[:, 0] if own is None else own[subjects.members],
            deviations=effects.get("interaction", zeros[:, :0]),
            maternal=effects.get("maternal", zeros)[:, 0],
            kinship=kinship,
            imputed=zeros[:, 0],
        )

    def _drawn(self, subjects: Subjects) -> Floats:
        if self.draws is None:
            return np.zeros((len(subjects.rows), 0))
        return self.draws.effects.of_relatives(subjects.kernels, subjects.rows)["genetic"]

    def _diagonal(self, subjects: Subjects, name: str) -> Floats:
        if not subjects.kernels:
            return np.full(len(subjects.rows), np.nan)
        if self.errors and isinstance(self.errors.genetic, TabulatedErrors):
            return self.errors.genetic.kinship[subjects.rows]
        return subjects.kernels[name].diagonal(subjects.rows)

    def _errors(
        self, errors: ValueErrors | None, subjects: Subjects, prior: Floats, known: Floats | None
    ) -> tuple[Floats, Floats]:
        """`Score.unexplained` and `Score.cross`."""
        kernels = subjects.kernels
        rows = subjects.rows
        individuals = self.effects.individuals
        if self.draws and isinstance(W := kernels["markers"], MarkerEffects):
            return self.variances["markers"] * W.unknown(rows), np.zeros((len(rows), 0))
        if not (isinstance(errors, KernelErrors) and kernels):
            return np.full(len(rows), 0.0 if errors else np.nan), np.zeros((len(rows), 0))
        if errors.in_marker_space:
            explained, cross = _through_features(errors, subjects)
            return prior - explained, cross
        unexplained = np.full(len(rows), np.nan) if known is None else known.copy()
        todo = np.flatnonzero(np.isnan(unexplained))
        k = errors.mixed(lambda name: kernels[name].block(rows[todo], individuals))
        unexplained[todo] = prior[todo] - errors.explained(k)
        return unexplained, errors.crossed(lambda name: partial(kernels[name].times, rows, individuals))

    def _allowed(self, scores: Scores, subjects: Subjects, allowance: Allowance) -> Scores:
        related = [(name, loads) for name, loads in allowance.loads.items() if loads.role in RELATED]
        changes = list(zip(related, through_kernels(subjects.kernels, subjects.rows, related), strict=True))
        of_genetic = np.asarray(sum(own for (_, loads), own in changes if loads.role == "genetic"))
        of_total = np.asarray(sum(own for _, own in changes))
        if individual := allowance.loads.get("individual"):
            of_total = of_total + individual.at(subjects.members)
        central = replace(self, errors=allowance.errors, variances=allowance.variances)
        at_centre = central._at_estimates(replace(subjects, known=None), {}) if allowance.errors else None

        def allowed(score: Score, changes: Floats, total: bool) -> Score:
            shift = changes[:, 0] + self._centred(scores, total) @ allowance.slopes
            added = shift**2 + 2 * row_squares(changes[:, 1:])
            if at_centre:
                added += central.pev(at_centre, total) - self.pev(scores, total)
            return replace(score, allowance=np.maximum(added, 0))

        genetic = allowed(scores.genetic, of_genetic, total=False)
        total = allowed(scores.total, of_total, total=True) if self.has_total else genetic
        return replace(scores, genetic=genetic, total=total)

    def values(self, scores: Scores, total: bool = False) -> Floats:
        random = scores.total.random + scores.individual if total else scores.genetic.random
        return np.asarray(random + self._centred(scores, total) @ self.slopes)

    def pev(self, scores: Scores, total: bool = False) -> Floats:
        """The textbook's, which takes the variances as known, or else the posterior variance."""
        if self.draws:
            return np.asarray(self.drawn_values(scores, total).var(axis=1, dtype=float) + self.undrawn(scores, total))
        X = beside(csr_array((len(scores.rows), self._background)), self._centred(scores, total))
        if total:
            return np.maximum(self.error_variance(X, scores.total, scores.rows) + scores.own, 0)
        return self.error_variance(X, scores.genetic, scores.rows)

    def drawn_values(self, scores: Scores, total: bool = False) -> Floats:
        """(candidates, draws)."""
        assert self.draws
        drawn = self.draws.effects
        terms = self._centred(scores, total).astype(np.float32)
        values = scores.genetic.draws + terms @ drawn.fixed[self._background :]
        individual = drawn.random.get("individual")
        return np.asarray(values + individual.at(scores.members) if total and individual else values)

    def undrawn(self, scores: Scores, total: bool = False) -> Floats:
        """The error variance that the draws lack: of imputed dosages, and of an individual effect without records."""
        individual = self.effects.random.get("individual")
        unrecorded = ~np.isin(scores.members, individual.levels) if total and individual else False
        return np.asarray(scores.genetic.unexplained + unrecorded * self.variance_of("individual"))

    def prior(self, scores: Scores, total: bool = False) -> Floats:
        return scores.total.prior + self.variance_of("individual") if total else scores.genetic.prior

    def _centred(self, scores: Scores, total: bool) -> Floats:
        """The genotype terms that count."""
        return np.asarray((scores.terms - self.genotype_terms.centres) * (self.genotype_terms.additive | total))

    def error_variance(self, X: Matrix, score: Score, rows: Ints) -> Floats:
        """Var(x'(β̂ - β) + ĝ - g) for each row x of X, with that row of the `score`."""
        if self.errors is None:
            return np.full(X.shape[0], np.nan)
        if isinstance(self.errors.genetic, KernelErrors):
            fixed = X @ self.errors.root
            estimated = row_squares(fixed - score.cross if score.cross.size else fixed)
        else:
            estimated = self.errors.genetic.variances(csr_array(X), rows)
        return np.asarray(np.maximum(score.unexplained + estimated, 0))

    def margin(self, variance: Floats, level: float) -> Floats:
        """Half the width of an interval."""
        tail = (1 + level) / 2
        return np.asarray((special.stdtrit(self.df, tail) if self.df else special.ndtri(tail)) * np.sqrt(variance))

    def among(self, relationship: Relationship, place: Ints) -> "Predictor":
        """For a larger pedigree or kinship, which has the fit's individual i at `place[i]`."""

        def extended(errors: Errors | None) -> Errors | None:
            if errors is None or isinstance(errors.genetic, KernelErrors):
                return errors
            return replace(errors, genetic=errors.genetic.among(relationship, place))

        allowance = self.allowance and replace(
            self.allowance,
            loads=moved(self.allowance.loads, relationship, place),
            errors=extended(self.allowance.errors),
        )
        return replace(
            self, effects=self.effects.among(relationship, place), errors=extended(self.errors), allowance=allowance
        )

    @property
    def _background(self) -> int:
        return len(self.effects.fixed) - len(self.genotype_terms.centres)


def _through_features(errors: KernelErrors, subjects: Subjects) -> tuple[Floats, Floats]:
    """explained(k) and cross'k, where k is a candidate's row of F."""
    count = len(subjects.rows)
    explained = np.empty(count)
    cross = np.empty((count, errors.cross.shape[1]))

    def features(rows: Ints) -> Floats:
        return errors.mixed(lambda name: subjects.kernels[name].features(rows))

    for part in slices(count, CANDIDATES_AT_ONCE):
        subjects.progress(part.start / count, "scoring the candidates")
        k = features(subjects.rows[part])
        explained[part] = errors.explained(k)
        cross[part] = k @ errors.cross
    return explained, cross
