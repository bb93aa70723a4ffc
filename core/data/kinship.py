"""An uploaded relationship matrix."""

from dataclasses import dataclass

from kinfold.core.base.arrays import Floats
from kinfold.core.base.errors import Notice


@dataclass(frozen=True)
class Kinship:
    """`matrix` is (n, n), symmetric and positive semi-definite. `repair` says by how much it was changed to be so."""

    ids: list[str]
    matrix: Floats
    repair: Notice | None = None
