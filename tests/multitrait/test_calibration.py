"""Standard errors against the spread of the estimates over simulated trials."""

import numpy as np
import pytest

from tests.multitrait.studies import correlated, draw, families, fit_all, model_for, reported, study

REPLICATES = 200


@pytest.mark.parametrize("missing", [0, 0.15])
def test_standard_errors_match_the_spread_of_the_estimates(missing):
    """A standard deviation from 200 replicates is itself uncertain by 5%, and a coverage by 2 points.

    Over 1,200 replicates, 95% intervals cover 92% to 95% at this size, the genetic correlation's the least.
    """
    rng = np.random.default_rng(11)
    dosages, truth = families(300, rng), np.stack([correlated(2, 0.4), correlated(2, -0.2)])
    hidden = (rng.random((300, 1)) < 2 * missing) & (rng.integers(2, size=(300, 1)) == np.arange(2))
    model, estimates, errors = model_for(study(dosages, draw(dosages, *truth, rng))), [], []
    d = model.design.relationship.spread(np.arange(300))
    for _ in range(REPLICATES):
        fits = fit_all(model, np.where(hidden, np.nan, draw(dosages, *truth, rng)))
        first = fits[0].variances
        estimates.append([*reported(fits).flat, *reported(fits, "correlation")[:, 0, 1], first.heritability])
        errors.append([*reported(fits, "se").flat, *reported(fits, "correlation_se")[:, 0, 1], first.heritability_se])
    misses = np.array(estimates) - [*truth.flat, 0.4, -0.2, d / (d + 1)]
    assert np.mean(errors, axis=0) / misses.std(axis=0) == pytest.approx(1, abs=0.16)
    assert np.mean(np.abs(misses) < 1.96 * np.array(errors), axis=0) == pytest.approx(0.935, abs=0.055)
