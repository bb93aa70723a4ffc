"""The cases with answers from rrBLUP, GEMMA, gaston, R and the lectures, on `kinfold serve`."""

import pytest

from tests.harness.reference import CASES, check_reference


@pytest.mark.parametrize("case", CASES)
def test_reference_case(api, shared, case):
    check_reference(shared, api, case)
