"""A relationship matrix that the user computed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.base.workspace import content_key
from kinfold.core.kernels.base import Relationship


@dataclass(frozen=True)
class UploadedRelationship(Relationship):
    matrix: Floats

    @cached_property
    def key(self) -> str:
        return content_key("uploaded", self.matrix)

    def diagonal(self, rows: Ints) -> Floats:
        return np.asarray(np.diag(self.matrix)[rows], np.float64)

    def _compute(self, rows: Ints, columns: Ints) -> Floats:
        return np.asarray(self.matrix[np.ix_(rows, columns)])
