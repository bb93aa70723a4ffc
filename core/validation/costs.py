"""What the exact strategies cost, in floating-point operations. A second of Python counts as 1e11 of them."""

from kinfold.core.base.linear import square_bytes
from kinfold.core.design.design import Design
from kinfold.core.methods.linear_mixed import least_squares_cost
from kinfold.core.mixed.solution import Cost

SECOND = 1e11
MOST_HIDDEN = 0.6
"""The share of the records. Past this a refit is quicker than a shortcut."""
MOST_DECOMPOSED = 20_000
"""Records. Past this a decomposition needs more memory than the refits that it would save."""
REFIT_OVERHEAD = 0.005 * SECOND
SPARSE_SLOWER = 100
"""Than BLAS, on dense columns."""


def holdout_cost(records: int, hidden: float) -> Cost:
    """One decomposition, and then each split that hides this share of the records."""
    square = square_bytes(records)
    each = 0.002 * SECOND + (6 * (hidden * records) ** 2 + 4 * records) * records
    return Cost(memory=5 * square, once=16.0 * records**3, each=each)


def ridge_cost(records: int, markers: int, hidden: float) -> Cost:
    """The markers' cross-products, and then for each split those of its hidden records and four factorisations."""
    each = 0.002 * SECOND + (hidden * records + 3 * markers) * markers**2 + 20 * records * markers
    return Cost(memory=48 * markers**2, once=records * markers**2, each=each)


def sparse_operations(design: Design) -> float:
    """Of least squares on one training set, by the sparse normal equations. Its genotype terms are dense."""
    genotype_terms = least_squares_cost(design.usable.sum(), len(design.genotype_terms.columns))
    return float(REFIT_OVERHEAD + 1e4 * design.background.nnz + SPARSE_SLOWER * genotype_terms.each)
