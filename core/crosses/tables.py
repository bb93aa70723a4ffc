"""The tables of a crossing plan."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from kinfold.core.base.arrays import Floats, Ints
from kinfold.core.crosses.decision import Decision
from kinfold.core.crosses.families import Families
from kinfold.core.crosses.plans import uses_in
from kinfold.core.prediction.ranking import rank

MOST_RELATED = 1000


@dataclass(frozen=True)
class PlanTables:
    """`crosses` has the `most_listed` best pairs, and those of the plan."""

    families: Families
    decision: Decision
    most_listed: int

    def all(self) -> dict[str, pl.DataFrame]:
        aims = range(len(self.families.breeding.aims))
        crosses = [self._crosses(aim) for aim in aims]
        plan = crosses[0].filter("in_plan").drop("in_plan").with_row_index("cross", 1)
        tables = {
            "plan": plan.cast({"cross": pl.Int64}),
            "crosses": pl.concat(crosses),
            "contributions": self._contributions(),
            "frontier": self._frontier(),
            "relationships": self._relationships(),
            "summary": pl.DataFrame([self._summary(aim) for aim in aims]),
        }
        return {name: table.fill_nan(None) for name, table in tables.items()}

    @cached_property
    def _ids(self) -> pl.Series:
        return pl.Series(self.families.parents.ids)

    @cached_property
    def _plan(self) -> Ints:
        return self.families.parents.oriented(self.decision.plan)

    @cached_property
    def _uses(self) -> Ints:
        return uses_in(self._plan, len(self._ids))

    @cached_property
    def _listed(self) -> pl.DataFrame:
        """The `first` and `second` parent of each pair, and its `rank` among all pairs, best first."""
        parents = self.families.parents
        merit = self.decision.merit
        pairs = parents.pairs
        if pairs is None:
            least = self._merits[-min(self.most_listed, len(self._merits))]
            pairs = parents.oriented(np.argwhere(np.triu(parents.possible & (merit >= least))))
        pairs = pairs[np.argsort(-merit[tuple(pairs.T)], kind="stable")[: self.most_listed]]
        table = pl.DataFrame(np.vstack([self._plan, pairs]), ["first", "second"], orient="row")
        table = table.with_columns(in_plan=pl.int_range(pl.len()) < len(self._plan))
        table = table.unique(["first", "second"], keep="first", maintain_order=True)
        own = merit[table["first"], table["second"]]
        # Merits that differ by rounding error alone tie.
        better = len(self._merits) - np.searchsorted(self._merits, own + 1e-10 * np.abs(own).max(), side="right")
        return table.with_columns(rank=better + 1).sort("rank", "first", "second")

    @cached_property
    def _merits(self) -> Floats:
        """Of all possible pairs, ascending."""
        return np.sort(self.decision.merit[np.triu(self.families.parents.possible)])

    def _crosses(self, aim: int) -> pl.DataFrame:
        listed = self._listed
        return pl.DataFrame(
            {
                "parent1": self._ids.gather(listed["first"]),
                "parent2": self._ids.gather(listed["second"]),
                "trait": self.families.breeding.aims[aim].name,
                **self.families.described(listed["first", "second"].to_numpy(), aim),
            }
        ).hstack(listed["rank", "in_plan"])

    def _contributions(self) -> pl.DataFrame:
        families = self.families
        aim = families.breeding.aims[0]
        table = pl.DataFrame(
            {
                "id": self._ids,
                "trait": aim.name,
                "sex": families.parents.sex_names,
                "genetic_value": families.values.genetic[:, 0],
                "contribution": self.decision.optimum,
                "uses": self._uses,
                "coancestry": families.Q @ self.decision.optimum,
            }
        )
        table = table.insert_column(4, rank("genetic_value", lower_is_better=aim.sign < 0).alias("rank"))
        return table.sort(-pl.col("contribution").round(6), "rank", "id", nulls_last=True)

    def _frontier(self) -> pl.DataFrame:
        problem = self.decision.contributions
        return pl.DataFrame(
            {
                "trait": self.families.breeding.aims[0].name,
                "coancestry": problem.coancestry(c),
                "gain": problem.gain(c),
                "contributors": np.count_nonzero(c),
            }
            for c in self.decision.frontier
        )

    def _relationships(self) -> pl.DataFrame:
        """Each pair once, and each individual with itself. Among many candidates, only of those that are used."""
        chosen = np.arange(len(self._ids))
        if len(chosen) > MOST_RELATED:
            use = self._uses + self.decision.optimum
            chosen = np.sort(np.argsort(-use, kind="stable")[: min(np.count_nonzero(use), MOST_RELATED)])
        first, second = (chosen[own] for own in np.triu_indices(len(chosen)))
        names = {"id1": self._ids.gather(first), "id2": self._ids.gather(second)}
        coancestry = self.families.Q[first, second]
        return pl.DataFrame(names | {"relationship": coancestry * self.families.ploidy, "coancestry": coancestry})

    def _summary(self, aim: int) -> dict[str, object]:
        families = self.families
        decision = self.decision
        problem = decision.contributions
        own = families.breeding.aims[aim]
        values = families.values.genetic[:, aim]
        average = float(problem.equal @ values)
        return {
            "trait": own.name,
            "direction": "lower" if own.sign < 0 else "higher",
            "drives_plan": aim == 0,
            "judged_by": "usefulness" if families.by_usefulness else "mean",
            "progeny": families.spreads and families.spreads.progeny,
            "candidates": len(values),
            "pairs": len(self._merits),
            "count": len(decision.plan),
            "max_coancestry": decision.limit,
            "candidates_mean": average,
            "candidates_coancestry": problem.coancestry(problem.equal),
            "contributors": np.count_nonzero(decision.optimum),
            "optimum_gain": own.sign * (float(decision.optimum @ values) - average),
            "optimum_coancestry": problem.coancestry(decision.optimum),
            **{f"plan_{name}": value for name, value in self._outcome(decision.plan, aim, average).items()},
            **{f"truncation_{name}": value for name, value in self._outcome(decision.truncation, aim, average).items()},
        }

    def _outcome(self, plan: Ints, aim: int, average: float) -> dict[str, object]:
        problem = self.decision.contributions
        sign = self.families.breeding.aims[aim].sign
        means = {name: np.mean(own) if len(own) else np.nan for name, own in self.families.described(plan, aim).items()}
        uses = uses_in(plan, len(self._ids))
        coancestry = problem.coancestry(uses / plan.size) if len(plan) else np.nan
        diversity = 1 - problem.coancestry(problem.equal)
        return {
            "parents": np.count_nonzero(uses),
            "gain": sign * (means["mean"] - average),
            "selected_gain": sign * (means["usefulness"] - average),
            "inbreeding": means["inbreeding"],
            "coancestry": coancestry,
            "diversity_kept": max(1 - coancestry, 0) / diversity if diversity > 0 else np.nan,
        }
