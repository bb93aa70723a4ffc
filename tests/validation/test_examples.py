import re
import subprocess
import sys
from pathlib import Path

import pytest

from kinfold.service.api.schemas import JobSpec
from tests.harness.processes import environment

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize("path", sorted(EXAMPLES.glob("*.json")), ids=lambda path: path.stem)
def test_each_example_is_a_job_spec(path):
    text, placeholders = re.subn(r"@[\w.]+", "id", path.read_text())
    assert len(JobSpec.model_validate_json(text).root.references()) == placeholders


def test_the_script_finds_that_fewer_folds_overstate_the_error_of_a_large_model(api, tmp_path):
    command = [sys.executable, EXAMPLES / "run.py", "--only", "folds", "--out", tmp_path]
    printed = subprocess.check_output(command, env=environment(url=api.url, NO_PROXY="127.0.0.1"), text=True)
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in printed.splitlines() if line.startswith("| ")]
    errors = {row[0]: [float(cell) for cell in row[1:]] for row in rows[1:]}
    assert errors["leave one out"] == sorted(errors["leave one out"])
    assert errors["2"][-1] > errors["leave one out"][-1] == pytest.approx(errors["20"][-1], rel=0.02)
