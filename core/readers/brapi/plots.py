"""Which record a unit's observations go to. Plants are not extra plots: they belong to the plot that they stand in."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from kinfold.core.readers.brapi.units import Unit

_PARTS = ("subplot", "pot", "plant", "sample", "tissuesample", "leaf")
_WHOLES = ("study", "field", "entry", "rep", "replicate", "block", "subblock", "means", "summary")
_NAMED_AFTER_PLOT = re.compile(r"(.+?)_(subplot|plant)_\d")
"""Breedbase's way, and all that an observation shows of its unit's level."""


class Plots:
    """`by_label` has, for a study and a label, the plots that go by it. A plot's germplasm is one of its labels."""

    def __init__(self, units: Mapping[str, Unit]) -> None:
        self.units = units
        self.studies_with_plots = {unit.design["study"] for unit in units.values() if unit.level == "plot"}
        self.by_label: dict[tuple[str, str, str], list[Unit]] = defaultdict(list)
        self.split_plots: dict[str, Unit] = {}
        for unit in units.values():
            if not _is_part(unit) and unit.level not in _WHOLES:
                own = {"id": unit.db_id, "code": unit.codes.get("plot", ""), "name": unit.name}
                self._enter(unit, own | {"germplasm": unit.individual})

    def record_of(self, unit: Unit) -> Unit | None:
        """None if it holds no germplasm, sums up plots that are there themselves, or lies in a plot that is unclear."""
        if unit.level in _WHOLES and unit.design["study"] in self.studies_with_plots:
            return None
        record = self._record(unit, len(_PARTS))
        return record if record and record.individual else None

    def _record(self, unit: Unit, depth: int) -> Unit | None:
        """`depth` ends a loop of parents."""
        if not _is_part(unit) or not depth:
            return unit
        parent = self.units.get(unit.parent)
        has_parent = parent and parent.level not in _WHOLES
        plot = self._record(parent, depth - 1) if parent and has_parent else self._plot_of(unit)
        if not plot or _is_treated_like(unit, plot):
            return plot
        return self.split_plots.setdefault(repr([plot.db_id, unit.individual, sorted(unit.treatments.items())]), unit)

    def _plot_of(self, part: Unit) -> Unit | None:
        """Where the plot itself was not sent, its first part stands for it. A tree may have no plot at all."""
        named = _NAMED_AFTER_PLOT.match(part.name)
        labels = {"name": named[1] if named else "", "code": part.codes.get("plot", ""), "id": part.parent}
        for kind, label in labels.items():
            # Some servers give the plot's name or DbId as its code.
            for tried in ("code", "name", "id") if kind == "code" else (kind,):
                if found := self._candidates(part, tried, label):
                    return _only(found) or _only([plot for plot in found if plot.individual == part.individual])
        if name := next(filter(None, labels.values()), None):
            plot = replace(part, db_id=f"plot of {part.db_id}", name=name, design={**part.design, "plot": name})
            self._enter(plot, labels)
            return plot
        if part.design["study"] in self.studies_with_plots:
            return _only(self._candidates(part, "germplasm", part.individual))
        return part

    def _enter(self, plot: Unit, labels: Mapping[str, str]) -> None:
        for kind, label in labels.items():
            if label:
                self.by_label[plot.design["study"], kind, label].append(plot)

    def _candidates(self, part: Unit, kind: str, label: str) -> list[Unit]:
        """Plots may be numbered anew in each replicate or block."""
        return [plot for plot in self.by_label.get((part.design["study"], kind, label), []) if _may_hold(plot, part)]


def depth_in_plot(unit: Unit) -> int:
    """0 for a plot, and more for a subplot, a plant and a sample."""
    return 1 + _PARTS.index(unit.level) if unit.level in _PARTS else int(_is_part(unit))


def _is_treated_like(part: Unit, plot: Unit) -> bool:
    """With its own germplasm or treatment, a part is an experimental unit, as in a split plot."""
    return part.individual in ("", plot.individual) and part.treatments.items() <= plot.treatments.items()


def _is_part(unit: Unit) -> bool:
    return unit.level in _PARTS if unit.level else _NAMED_AFTER_PLOT.match(unit.name) is not None


def _may_hold(plot: Unit, part: Unit) -> bool:
    return all(len({plot.design[level], part.design[level]} - {""}) < 2 for level in ("replicate", "block"))


def _only(plots: list[Unit]) -> Unit | None:
    return plots[0] if len(plots) == 1 else None
