"""What a `qc` job takes, and the summary that it gives."""

from typing import Literal, Self

from pydantic import ConfigDict, Field, model_validator

from kinfold.worker.specs.base import Reference, Schema, Spec
from kinfold.worker.specs.data import Data, MarkerFilter


class QcSpec(Spec):
    """Checks datasets against each other before they are analysed: their ids, duplicate samples, wrong parents, and
    the structure of the population."""

    model_config = ConfigDict(
        json_schema_extra={"examples": [{"type": "qc", "data": {"genotypes": "ds_1", "phenotypes": "ds_2"}}]}
    )

    type: Literal["qc"] = "qc"
    """The job type."""
    data: Data
    """The datasets to check: genotypes alone, or any two or more."""
    markers: MarkerFilter = MarkerFilter()
    """Which markers to use."""
    min_concordance: float | None = Field(default=None, ge=0.5, le=1)
    """Two samples are listed as duplicates if at least this share of their calls is the same. By default it is what
    genotyping error explains: 0.98 where close relatives are much alike, as inbred lines are, and down to 0.95."""

    def references(self) -> list[Reference]:
        return self.data.references()

    @model_validator(mode="after")
    def _has_something_to_check(self) -> Self:
        if self.data.genotypes is None and len(self.data.given) < 2:
            raise ValueError("`data` needs genotypes, or two datasets to compare. Each dataset has tables of its own.")
        return self


class QcSummary(Schema):
    """What the checks found. A count is null where its check lacked the dataset that it needs."""

    individuals: int
    """The distinct ids of all the datasets together."""
    shared_individuals: int
    """The ids that every dataset has."""
    near_matches: int
    """Pairs of ids that differ only in case, punctuation, leading zeros or the like."""
    markers: int | None = None
    """The markers that passed the filters."""
    duplicates: int | None = None
    """Pairs of samples with nearly the same calls."""
    pedigree_links_checked: int | None = None
    """Links from an individual to a parent that the markers could check."""
    pedigree_conflicts: int | None = None
    """Links that the markers contradict."""
