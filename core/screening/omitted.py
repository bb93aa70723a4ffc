"""Columns of the design, such as site or sex, that plainly explain a trait though the model leaves them out.

Their differences would pass for genetics. A column must pass two tests. The first is quick: how much of what the
model's fixed terms and classes leave does it explain? The second fits it beside the genetic term, so that a column
which only follows the families goes free.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl
from scipy import sparse, special
from scipy.sparse.linalg import lsmr

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.base.linear import wald_statistic
from kinfold.core.data.phenotypes import parsed
from kinfold.core.data.study import Study
from kinfold.core.design.basis import MOST_DENSE
from kinfold.core.design.design import Design, design_of
from kinfold.core.design.terms import Product, Terms, term_name
from kinfold.core.design.training import training_of
from kinfold.core.fitting.assembly import Assembly
from kinfold.core.fitting.settling import settle
from kinfold.core.fitting.variances import VarianceRule
from kinfold.core.mixed.solvers import USUAL_SOLUTIONS, direct_solver
from kinfold.core.mixed.terms import incidence_matrix

PLAIN_SHARE = 0.1
"""Of the variance that the other terms leave."""
FALSE_ALARM = 0.001
"""The chance that a job is stopped over columns that explain nothing."""
MOST_LEVELS_TO_FIT = 200
"""A larger class is judged by the first test alone: the job's memory was not estimated with it."""
MOST_TO_FIT = 50_000
"""Records, or individuals. In a larger study the second test would take longer than many a whole job."""

_DESIGN_NAME = re.compile(
    r"""(^|\ )(site|loc|location|locality|env|environ|environment|county|station|field|nursery|greenhouse|trial|study
        |experiment|expt|year|yr|season|month|rep|replicate|replication|block|iblock|treatment|trt|management|batch
        |herd|flock|farm|pen|cage|tank|hys|cg|contemporary\ group|sex|gender|parity|lact|lactation)s?$
    |^(date|day|row|col|column|range)$""",
    re.VERBOSE,
)
_SAYS_NOTHING = re.compile(r"( (db|id|name|code|cd|no|num|number|\d+))+$")
_GENETIC_NAME = re.compile(r"\b(fam|family|cross|pedigree|sire|dam|parents?|(sub)?pop|(sub)?population)\b")


BeforeFit = Callable[[Design], None]
"""Told of a mixed model that is about to be fitted, so that its memory can be reserved."""


@dataclass(frozen=True)
class Omission:
    """`share` is what `columns` explain of the variance that the terms before them leave in `trait`."""

    columns: Product
    trait: str
    share: float
    levels: int
    records: int

    @property
    def has_small_levels(self) -> bool:
        return self.records < 10 * self.levels


def omissions(study: Study, terms: Terms, before_fit: BeforeFit) -> list[Omission]:
    """The strongest first, and each judged with those before it in the model."""
    for column in filter(_has_design_name, study.records.columns_with_errors):
        study.records.text(column)  # It raises, since such a column cannot be judged and may well be omitted.
    columns = [column for column in design_columns(study) if column not in terms.columns]
    found: list[Omission] = []
    while columns:
        chosen = [each.columns for each in found]
        singles = [(column,) for column in columns if (column,) not in chosen]
        combined = [(*product, column) for product in chosen for column in columns if column not in product]
        extended = replace(terms, factors=(*terms.factors, *chosen), marker_rule=None)
        level = FALSE_ALARM / (len(columns) * len(study.traits))
        strongest = partial(_strongest, study, extended, level, before_fit)
        omission = strongest(singles) or strongest(combined)
        if omission is None:
            break
        found.append(omission)
        if omission.levels > MOST_LEVELS_TO_FIT:
            break
    return found


def design_columns(study: Study) -> Iterator[str]:
    """Those with a design name, and those of text that varies within individuals."""
    records = study.records
    individual = records.id_text
    for column in records.readable_columns:
        if column in study.traits or _GENETIC_NAME.search(_words(column)):
            continue
        if _has_design_name(column) or _is_text_that_varies(records.text(column), individual):
            yield column


def _has_design_name(column: str) -> bool:
    words = _words(column)
    return bool(_DESIGN_NAME.search(_SAYS_NOTHING.sub("", words))) and not _GENETIC_NAME.search(words)


def _words(name: str) -> str:
    """`studyDbId` and `STUDY_DB.ID` are both `study db id`."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])|\d+", name)).lower()


def _is_text_that_varies(text: pl.Series, individual: pl.Series) -> bool:
    """A plot's name varies within individuals too, but it belongs to one of them and so explains only genetics."""
    if 2 * parsed(text)[1].sum() <= text.count():
        return False
    records = pl.DataFrame({"individual": individual, "level": text}).drop_nulls()
    pairs = records.unique()
    replicated = records["individual"].filter(records["individual"].is_duplicated()).n_unique()
    varying = pairs["individual"].filter(pairs["individual"].is_duplicated()).n_unique()
    # A slip in the family of one line does not make families a part of the design.
    return varying > max(1, replicated / 10) and len(pairs) >= 2 * pairs["level"].n_unique()


def _strongest(
    study: Study, terms: Terms, level: float, before_fit: BeforeFit, products: Sequence[Product]
) -> Omission | None:
    if not products:
        return None
    design = design_of(study, terms)
    codes = {product: _codes(study, product) for product in products}
    suspects = []
    for trait, y in zip(study.traits, study.y.T, strict=True):
        records = np.flatnonzero(design.usable & ~np.isnan(y))
        residual = _residual(design, records, y[records])
        for product in products:
            share, p_value, levels = _explained(residual, codes[product][records])
            if share >= PLAIN_SHARE and p_value < level:
                suspects.append(Omission(product, trait, share, levels, len(records)))
    # Cages of one sex take in the effect of sex, which would then never be named.
    suspects.sort(key=lambda each: (each.has_small_levels, -each.share))
    return next((each for each in suspects if _holds_beside_genetics(each, design, level, before_fit)), None)


def _codes(study: Study, product: Product) -> Ints:
    """Each record's level, or -1 if it lacks one."""
    table = pl.DataFrame([study.records.text(column) for column in product])
    level = pl.when(pl.all_horizontal(pl.all().is_not_null())).then(pl.struct(pl.all()).rank("dense"))
    return table.select(level.cast(pl.Int64).fill_null(-1)).to_series().to_numpy()


def _residual(design: Design, records: Ints, y: Floats) -> Floats:
    """Of least squares, in which the random classes count as fixed."""
    if not len(y) or not np.ptp(y):
        return np.zeros(len(y))
    random = (design.coded[product] for product in design.terms.random)
    classes = [incidence_matrix(each.codes[records], len(each.classes.levels)) for each in random]
    X = sparse.hstack([sparse.csr_array(design.X(records)), *classes], format="csr")
    lengths = np.sqrt(X.power(2).sum(axis=0))
    X = X @ sparse.diags_array(1 / np.where(lengths > 0, lengths, 1))
    standardised = (y - y.mean()) / y.std()
    residual = standardised - X @ lsmr(X, standardised, atol=1e-9, btol=1e-9, maxiter=500)[0]
    return np.asarray(y.std() * residual) if residual.std() > 1e-5 else np.zeros(len(y))


def _explained(residual: Floats, codes: Ints) -> tuple[float, float, int]:
    """One-way analysis of variance: the share explained beyond chance (ω²), its p-value, and the number of levels."""
    total = residual @ residual
    known = codes >= 0
    _, level, counts = np.unique(codes[known], return_inverse=True, return_counts=True)
    between_df = len(counts) - 1
    within_df = known.sum() - len(counts)
    if between_df < 1 or within_df < 1 or not total:
        return 0.0, 1.0, len(counts)
    centred = residual[known] - residual[known].mean()
    between = np.sum(np.bincount(level, centred) ** 2 / counts)
    error = max(centred @ centred - between, 1e-12 * total) / within_df
    share = (between - between_df * error) / total
    return float(share), float(special.fdtrc(between_df, within_df, between / between_df / error)), len(counts)


def _holds_beside_genetics(omission: Omission, before: Design, level: float, before_fit: BeforeFit) -> bool:
    """Whether its effects in the mixed model are still large, and pass Wald's F. With no such fit, yes."""
    if omission.levels > MOST_LEVELS_TO_FIT or max(omission.records, len(before.population.ids)) > MOST_TO_FIT:
        return True
    study, terms = before.study, before.terms
    y = study.y[:, study.traits.index(omission.trait)]
    try:
        design = design_of(study, replace(terms, factors=(*terms.factors, omission.columns)))
        training = training_of(design, omission.trait, y)
        assembly = Assembly([training])
        if len(design.columns) > MOST_DENSE or direct_solver(assembly.model, USUAL_SOLUTIONS) is None:
            return True
        before_fit(design)
        estimate = settle(assembly, VarianceRule())
    except InputError as error:
        if error.code == "not_enough_memory":
            raise
        return True
    own = training.basis.kept & [each.level and each.term == term_name(omission.columns) for each in design.columns]
    if not own.any():
        return False
    transform = training.basis.transform[own]
    effects = transform @ estimate.solution.beta
    f = wald_statistic(effects, transform @ estimate.solution.root) / own.sum()
    if special.fdtrc(own.sum(), len(training.y) - training.basis.rank, f) >= level:
        return False
    records = training.records
    explained = _residual(before, records, design.X(records)[:, own] @ effects)
    left = _residual(before, records, training.y)
    # A share 1 / F of the effects' spread is their own error.
    return bool(explained @ explained * (1 - 1 / f) >= PLAIN_SHARE * (left @ left))
