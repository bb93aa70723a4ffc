import numpy as np
import polars as pl
import pytest

VARIANCES = {"genetic": 0.3, "litter": 0.1, "residual": 0.6}


def test_the_adjusted_phenotype_uses_them(lab):
    """These litters differ more than their sires explain, so an estimate would give the litters all the variance."""
    rng, litter = np.random.default_rng(0), np.arange(120) // 6
    sire, ids = litter // 2, [f"A{i:03}" for i in range(120)]
    y = np.where(litter % 2, 1, -1) + rng.normal(size=120)
    pedigree = pl.DataFrame({"id": ids, "sire": [f"S{k}" for k in sire], "dam": [f"D{k}" for k in litter]})
    records = pl.DataFrame({"id": ids, "litter": litter, "y": y})
    data = {"pedigree": lab.upload("pedigree", pedigree), "phenotypes": lab.upload("phenotypes", records)}
    model = {"relationship": "pedigree", "factors": [], "random": ["litter"], "variances": VARIANCES}
    job = lab.run("validate", data=data, traits=["y"], models={"m": model}, scheme={"folds": 2}, bootstrap=0, seed=1)

    same_litter, identity = np.equal.outer(litter, litter), np.eye(120)
    A = np.equal.outer(sire, sire) / 4 + same_litter / 4 + identity / 2
    inverse = np.linalg.inv(0.3 * A + 0.1 * same_litter + 0.6 * identity)
    centred = y - inverse.sum(axis=0) @ y / inverse.sum()
    expected = centred - 0.1 * same_litter @ inverse @ centred
    assert job["predictions"].sort("id")["adjusted"].to_numpy() == pytest.approx(expected, abs=1e-5)
