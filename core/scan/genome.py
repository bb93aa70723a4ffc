"""A scan of the whole genome: its null models, its tests in shares, and what is reported of them."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from kinfold.core.base.arrays import Bools
from kinfold.core.base.exclusions import gather
from kinfold.core.base.shares import Share
from kinfold.core.base.workspace import Workspace
from kinfold.core.data.markers import Markers, Sample
from kinfold.core.design.design import Design
from kinfold.core.design.links import markers_of
from kinfold.core.fitting.settling import trainings_of
from kinfold.core.scan.findings import Findings, findings_of
from kinfold.core.scan.loci import NO_SETS, credible_sets
from kinfold.core.scan.null import Null
from kinfold.core.scan.nulls import Nulls
from kinfold.core.scan.passes import chromosome_codes, keyed, nulls_without, rows_of, scan_markers, tests_in
from kinfold.core.screening.outliers import Outlier, outlier_table


@dataclass(frozen=True)
class Scanned:
    """The `tests` of markers. A chromosome that is left out finds its credible `sets` while its model is at hand."""

    tests: pl.DataFrame
    sets: pl.DataFrame


Tested = Iterable[tuple[Sequence[Null], Scanned]]
"""Groups of null models, each with their tests of every marker."""


@dataclass(frozen=True)
class GenomeScan:
    nulls: Nulls
    leave_one_chromosome_out: bool
    alpha: float
    lower_is_better: Collection[str] = ()
    _last_sample: dict[bytes, Sample] = field(default_factory=dict, init=False, repr=False)

    @property
    def design(self) -> Design:
        return self.nulls.design

    @property
    def markers(self) -> Markers:
        return markers_of(self.design.study)

    def groups(self) -> Iterator[list[Null]]:
        return self.nulls.groups(trainings_of(self.design, self.design.study.y, self.nulls.variances))

    def tested(self, groups: Iterable[Sequence[Null]], share: Share, workspace: Workspace) -> Tested:
        """Each group with its tests of this share, one at a time, since a group may hold large matrices."""
        test = self._by_chromosome if self.leave_one_chromosome_out else self._by_block
        traits = len(self.design.study.traits)
        end = 0.0
        for group in groups:
            start = end
            end = end + len({null.trait for null in group}) / traits
            yield group, test(group, share, workspace.within(start, end))
            del group

    def findings(self, tested: Tested) -> Findings:
        """In the order of the study's traits."""
        design, markers = self.design, self.markers
        found: dict[str, list[Findings]] = {trait: [] for trait in design.study.traits}
        outliers: dict[str, list[Outlier]] = {}
        for group, scanned in tested:
            by_null = scanned.tests.partition_by("trait", "grid_value", as_dict=True)
            for null in group:
                own = by_null[null.trait, null.grid_value].sort("row")
                sets = rows_of(scanned.sets, null) if self.leave_one_chromosome_out else None
                lower_is_better = null.trait in self.lower_is_better
                found[null.trait].append(
                    findings_of(null, markers, self._sample(null), own, sets, self.alpha, lower_is_better)
                )
                outliers.setdefault(null.trait, null.outliers)
            del group, null
        findings = _together([each for parts in found.values() for each in parts], design)
        findings.tables["outliers"] = outlier_table(each for trait in found for each in outliers[trait])
        return findings

    def _sample(self, null: Null) -> Sample:
        """It may take a pass over the calls, and the next null model is mostly of the same individuals."""
        if (key := null.analysed.tobytes()) not in self._last_sample:
            self._last_sample.clear()
            self._last_sample[key] = self.markers.among(null.analysed)
        return self._last_sample[key]

    def _by_block(self, group: Sequence[Null], share: Share, workspace: Workspace) -> Scanned:
        own = share.of(len(self.markers))
        tests = scan_markers(group, self.markers.subset(slice(own.start, own.stop)), workspace)
        return Scanned(tests, keyed(NO_SETS, group[0]))

    def _by_chromosome(self, group: Sequence[Null], share: Share, workspace: Workspace) -> Scanned:
        codes = chromosome_codes(self.markers)
        own = range(share.index, codes.max() + 1, share.count)
        # The filters may have left this share no chromosome, and its table must still have columns.
        tables = [scan_markers(group, self.markers.subset(slice(0)), workspace)]
        sets = [keyed(NO_SETS, group[0])]
        testable = {null.trait: self.markers.testable(self._sample(null))[0] for null in group}
        for k, code in enumerate(own):
            chromosome = self.markers.subset(codes == code)
            turn = workspace.within(k / len(own), (k + 1) / len(own))
            for nulls in nulls_without(self.nulls, group, chromosome.used, turn.within(0, 0.9)):
                tables.append(scan_markers(nulls, chromosome, turn.within(0.9, 1)))
                sets += [self._sets(null, tables[-1], codes == code, testable[null.trait]) for null in nulls]
        return Scanned(pl.concat(tables), pl.concat(sets))

    def _sets(self, null: Null, tests: pl.DataFrame, on_chromosome: Bools, testable: Bools) -> pl.DataFrame:
        own = tests_in(rows_of(tests, null)).subset(testable[on_chromosome])
        threshold = self.alpha / max(testable.sum(), 1)
        return keyed(credible_sets(null, self.markers.subset(on_chromosome & testable), own, threshold), null)


def _together(parts: list[Findings], design: Design) -> Findings:
    tables = {name: pl.concat([part.tables[name] for part in parts]) for name in parts[0].tables}
    uploaded = len(design.study.records.phenotypes.table)
    # In a single step, the genotyped without records still tell of their relatives' genes.
    unused = [] if design.terms.relationship == "single_step" else [design.without_records()]
    tables["summary"] = tables["summary"].with_columns(excluded_records=uploaded - pl.col("n"))
    tables["excluded"] = gather([design.excluded, tables["excluded"], *unused])
    notices = [*design.notices, *(notice for part in parts for notice in part.notices)]
    return Findings(tables, list(dict.fromkeys(notices)))
