"""Combining abilities, and the scoring of pairs of lines with a stored model of hybrids."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Bools, Ints
from kinfold.core.base.errors import InputError
from kinfold.core.base.exclusions import excluded, gather
from kinfold.core.base.linear import slices
from kinfold.core.data.markers import Markers
from kinfold.core.data.records import positions
from kinfold.core.design.hybrids import PAIR, crosses_in
from kinfold.core.kernels.base import Relationship
from kinfold.core.kernels.hybrids import Hybrids, Pool, pool_relationship
from kinfold.core.prediction.batch import WithBatch
from kinfold.core.prediction.candidates import CELLS_AT_ONCE, Candidates, Chunk
from kinfold.core.prediction.extension import NOBODY
from kinfold.core.prediction.predictor import Predictor, Subjects
from kinfold.core.prediction.ranking import Ranking, candidate_table, rank_by
from kinfold.core.prediction.stored_model import StoredHybrids, StoredPool

MOST_PAIRS = 1_000_000


def ability_table(predictor: Predictor, hybrids: Hybrids, ranking: Ranking) -> pl.DataFrame:
    """Each line's general combining ability, ranked within its pool."""
    # A line has no total value, whose errors would take as long again.
    predictor = replace(predictor, effects=replace(predictor.effects, random=predictor.effects.of("genetic")))
    extended = hybrids.with_lines()
    rows = np.arange(len(hybrids.ids), len(extended.ids))
    scores = predictor.score(Subjects(extended.kernels(NOBODY), rows, np.zeros((len(rows), 0)), np.full(len(rows), -1)))
    table = candidate_table(predictor, extended.ids[len(hybrids.ids) :], scores, ranking)
    table = table.with_columns(pool=pl.Series([pool.name for pool in hybrids.pools for _ in pool.lines]))
    table = table.with_columns(rank=rank_by("genetic_value", predictor, ranking.lower_is_better).over("pool"))
    return table.select(
        "trait", "pool", "id", pl.col("genetic_value").alias("gca"), "pev", "reliability", "lower", "upper", "rank"
    )


def parent_table(lines: list[str], parents: Ints) -> pl.DataFrame:
    names = pl.Series(lines)
    return pl.DataFrame({column: names.gather(side) for column, side in zip(PAIR, parents.T, strict=True)})


@dataclass(frozen=True)
class Pairs(Candidates):
    """The hybrids of the `planned` records, or else every pair of the fit's pools. Their parents may be new lines."""

    @property
    def fitted(self) -> StoredHybrids:
        assert self.model.hybrids
        return self.model.hybrids

    @cached_property
    def ids(self) -> list[str]:
        return self._scorable["id"].to_list()

    @cached_property
    def members(self) -> Ints:
        return positions(self.ids, self.fitted.ids)

    @cached_property
    def predictors(self) -> list[Predictor]:
        """The fit's hybrids keep their places, and the candidates follow them."""
        return list(self.stored)

    def described(self) -> pl.DataFrame:
        return self._scorable.select(PAIR)

    def unscored(self) -> pl.DataFrame:
        pairs = (excluded("individual", self._pairs["id"].filter(own), why) for why, own in self._failures.items())
        return gather([*pairs, self.matched.excluded()] if self.matched else pairs)

    @property
    def _new_ids(self) -> list[str]:
        return self.genotypes.ids if self.genotypes else []

    def _lines(self, names: pl.Series) -> Ints:
        """A line that was a parent in the fit keeps its genotypes. For any other, the new ones come first."""
        if self.relationship:
            return positions(names, self.relationship.ids)
        old = positions(names, self.model.ids)
        return np.where(np.isin(old, self.model.training), old, positions(names, self.model.ids + self._new_ids))

    @cached_property
    def pools(self) -> list[list[str]]:
        """The ids of the fit's lines."""
        return [[self.model.ids[line] for line in pool.lines] for pool in self.fitted.pools]

    @cached_property
    def _pairs(self) -> pl.DataFrame:
        """With each parent on its pool's side."""
        pairs = crosses_in(self.planned, self.fitted.columns) if self.planned else self._all_pairs()
        if len(self.pools) == 1:
            return pairs
        return pairs.with_columns(pl.when(self._astray).then(b).otherwise(a).alias(a) for a, b in (PAIR, PAIR[::-1]))

    @property
    def _astray(self) -> pl.Expr:
        """Whether either parent stands on the side of the other of two pools."""
        return pl.col("parent1").is_in(self.pools[1]) | pl.col("parent2").is_in(self.pools[0])

    @cached_property
    def _failures(self) -> dict[str, Bools]:
        """The pairs that cannot be scored, for each reason."""
        source = "genotypes" if self.model.relationship == "genomic" else self.model.relationship
        unknown = np.any([self._lines(self._pairs[side]) < 0 for side in PAIR], axis=0)
        failures = {f"has a parent that is not in the {source}": np.asarray(unknown)}
        if len(self.pools) == 2:
            failures["has both parents in one pool"] = self._pairs.select(self._astray).to_series().to_numpy()
        return failures

    @cached_property
    def _scorable(self) -> pl.DataFrame:
        kept = self._pairs.filter(~np.any(list(self._failures.values()), axis=0))
        if kept.is_empty():
            reasons = " or ".join(why for why, own in self._failures.items() if own.any()) or "lacks a parent"
            raise InputError("no_candidates", f"No hybrid can be scored: each {reasons}.")
        return kept

    def _all_pairs(self) -> pl.DataFrame:
        """One pool takes in any new lines. With two, only planned records can say to which a new line belongs."""
        first, second = self.pools[0], self.pools[-1]
        if is_one_pool := len(self.pools) == 1:
            first = second = sorted({*first, *self._new_ids})
        if (count := len(first) * len(second) // (1 + is_one_pool)) > MOST_PAIRS:
            raise InputError(
                "too_many_pairs",
                f"The pools make {count:,} pairs, and the limit is {MOST_PAIRS:,}. List the pairs in "
                "`data.phenotypes`.",
            )
        pairs = pl.DataFrame({"parent1": first})
        pairs = pairs.join(pl.DataFrame({"parent2": second}), how="cross", maintain_order="left_right")
        tested = parent_table(self.model.ids, self.fitted.parents).insert_column(0, pl.Series("id", self.fitted.ids))
        if is_one_pool:
            pairs = pairs.filter(pl.col(PAIR[0]) < pl.col(PAIR[1]))
            tested = tested.select("id", parent1=pl.min_horizontal(PAIR), parent2=pl.max_horizontal(PAIR))
        pairs = pairs.join(tested.unique(PAIR, keep="first"), on=PAIR, how="left", maintain_order="left")
        pairs = pairs.select(pl.col("id").fill_null(pl.concat_str(PAIR, separator=" x ")), *PAIR)
        # Selfs, reciprocals and a pair's second name.
        return pl.concat([pairs, tested.join(pairs, "id", how="anti", maintain_order="left")])

    @cached_property
    def hybrids(self) -> Hybrids:
        place = self._fitted_rows if self.relationship else np.arange(len(self.model.ids))
        new = np.column_stack([self._lines(self._scorable[side]) for side in PAIR])
        parents = np.vstack([place[self.fitted.parents], new])
        pools = [
            Pool(pool.name, pool.sides, self._kernel(pool), np.unique(parents[:, list(pool.sides)]))
            for pool in self.fitted.pools
        ]
        return Hybrids(self.fitted.ids + self.ids, parents, pools)

    def _kernel(self, pool: StoredPool) -> Relationship:
        if self.relationship:
            return self.relationship
        assert self.training
        kernel = pool_relationship(self.model.markers(self.training), pool.lines, self.model.scaling, self.workspace)
        if self._new_lines is None:
            return kernel
        genotypes = replace(self._new_lines.genotypes, markers=kernel.markers.genotypes.markers)
        batch = replace(self._new_lines, genotypes=genotypes, used=kernel.markers.used)
        return WithBatch.beside(kernel, batch, self._at_the_mean)

    @cached_property
    def _new_lines(self) -> Markers | None:
        if self.matched is None:
            return None
        return self.matched.markers(np.arange(len(self._new_ids)), self.workspace.within(0, 0).progress)

    def _chunks(self) -> Iterator[Chunk]:
        kernels = self.hybrids.kernels(NOBODY)
        first = len(self.fitted.ids)
        for part in slices(len(self.ids), CELLS_AT_ONCE // (8 * first)):
            self.workspace.progress(part.start / len(self.ids), "scoring the candidates")
            yield Chunk(part, kernels, first + np.arange(part.start, part.stop), None)
