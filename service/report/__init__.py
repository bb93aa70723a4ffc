"""A job's report: one self-contained HTML page that opens with the answer in plain words."""

from collections.abc import Callable, Iterable, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

from kinfold.service.report import association, outliers, ranking, studies, validation
from kinfold.service.report.story import Finding, Outcome

REPORTS: dict[str, tuple[str, Callable[[Outcome], Iterable[Finding]]]] = {
    "gwas": ("Genome-wide association", association.findings),
    "fit": ("Genetic evaluation", ranking.findings),
    "predict": ("Ranking of candidates", ranking.findings),
    "validate": ("Validation of predictions", validation.findings),
    "bootstrap": ("Bootstrap of prediction errors", validation.bootstrap_findings),
    "learning_curve": ("Learning curve", studies.learning_curve),
    "simulate": ("Simulated population", studies.simulation),
    "qc": ("Quality check", studies.quality),
}


def render(job: Mapping[str, Any], folder: Path, target: Path) -> None:
    """`job` has succeeded, and is as the API serves it. `folder` holds its `tables`."""
    # The page draws plots, and the API process has no use for matplotlib.
    from kinfold.service.report.page import write

    title, findings = REPORTS[job["type"]]
    outcome = Outcome(job, folder)
    write(title, chain(findings(outcome), outliers.findings(outcome)), outcome, target)
