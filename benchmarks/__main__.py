"""Runs the benchmarks and prints their rows. With --write, the rows replace those in docs/performance.md.

KINFOLD_SHARED_DIR names the folder with the public data, simulate_population.py and simulate_herd.py. Linux only.
"""

import argparse
import re
import tempfile
from pathlib import Path

from benchmarks import bayes, cores, crosses, everyday, folds, herds, portal, precision, races, scale, seasons, starting
from benchmarks.data import Setting
from benchmarks.measuring import Row

PAGE = Path(__file__).parent.parent / "docs" / "performance.md"
BENCHMARKS = {
    benchmark.__name__: benchmark
    for benchmark in (
        *(races.scan, races.per_marker, races.gemma, races.ten_traits, races.least_squares),
        *(races.validation, races.wheat_splits, everyday.wheat_ols, everyday.multitrait, everyday.soybean),
        *(everyday.scoring, everyday.large_ols, everyday.learning_curve, everyday.leave_one_chromosome_out),
        *(starting.starting, folds.mouse_folds, folds.soybean_folds),
        *(seasons.multitrait_plots, seasons.hybrids, seasons.spatial_trials, seasons.factor_analytic, seasons.clones),
        *(herds.holstein, herds.herd, herds.two_traits, herds.million),
        *(herds.relationships, herds.single_step, herds.wide_single_step),
        *(bayes.bayes_mice, bayes.bayes_mixing, bayes.bayes_validation, bayes.bayes_large),
        *(crosses.all_pairs, crosses.contributions, portal.one_sample),
        *(scale.many_markers, scale.many_individuals, scale.large_fit),
        *(cores.sharing, cores.two_workers, precision.precision),
    )
}


def write(row: Row) -> None:
    """Replaces the row for the same work."""
    page, count = re.subn(rf"^\| {re.escape(row.work)} \|.*$", lambda _: str(row), PAGE.read_text(), flags=re.MULTILINE)
    if count != 1:
        raise SystemExit(f"{PAGE.name} needs one row that starts with: | {row.work} |")
    PAGE.write_text(page)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"any of {', '.join(BENCHMARKS)}; by default all")
    parser.add_argument("--write", action="store_true", help="write the rows into the docs")
    parser.add_argument("--folder", type=Path, default=Path(tempfile.gettempdir()) / "kinfold-benchmarks")
    parser.add_argument("--runs", type=int, choices=range(1, 11), default=10, help="JanusX validations to run, of ten")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(BENCHMARKS):
        parser.error(f"there is no benchmark named {', '.join(sorted(unknown))}")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for name in arguments.names or BENCHMARKS:
        for row in BENCHMARKS[name](Setting(arguments.folder, arguments.runs)):
            print(row, flush=True)
            if arguments.write:
                write(row)


main()
