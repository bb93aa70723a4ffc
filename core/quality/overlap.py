"""Which ids the datasets of a study have in common."""

from collections.abc import Mapping, Sequence
from itertools import combinations

import polars as pl

from kinfold.core.data.ids import near_matches

_PAIR = dict.fromkeys(["dataset", "other_dataset"], pl.String)
_OVERLAP = _PAIR | dict.fromkeys(["individuals", "other_individuals", "shared"], pl.Int64)


def overlap_tables(ids: Mapping[str, Sequence[str]]) -> dict[str, pl.DataFrame]:
    """For each pair of datasets: the counts, the ids that nearly match, and each id that one of the two lacks."""
    distinct = {name: sorted(set(each)) for name, each in ids.items()}
    counts, near, unmatched = [], [], []
    for (name, ours), (other_name, theirs) in combinations(distinct.items(), 2):
        shared = set(ours) & set(theirs)
        counts.append((name, other_name, len(ours), len(theirs), len(shared)))
        near += [(name, our, other_name, their) for our, their in near_matches(ours, theirs)]
        unmatched += [(name, our, other_name) for our in ours if our not in shared]
        unmatched += [(other_name, their, name) for their in theirs if their not in shared]
    return {
        "overlap": pl.DataFrame(counts, _OVERLAP, orient="row"),
        "near_matches": _texts(near, "dataset", "id", "other_dataset", "other_id"),
        "unmatched": _texts(unmatched, "dataset", "id", "absent_from"),
    }


def _texts(rows: Sequence[tuple[str, ...]], *columns: str) -> pl.DataFrame:
    return pl.DataFrame(rows, dict.fromkeys(columns, pl.String), orient="row")
