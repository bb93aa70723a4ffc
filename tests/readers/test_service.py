"""The readers and the qc job through the real API and a worker."""

import numpy as np

from tests.readers import formats
from tests.readers.formats import Population


def saved(folder, files):
    for name, content in files:
        (folder / name).write_bytes(content)
    return [folder / name for name, _ in files]


def test_phenotypes_in_another_order_give_effects_with_the_sign_of_their_allele(api, tmp_path):
    population = Population.random(5, n=60, p=25)
    y = 3 * population.dosages[:, 0].clip(0) + np.random.default_rng(0).normal(size=60)
    records = [{"id": name, "y": value, "one": 1} for name, value in sorted(zip(population.ids, y, strict=True))]
    genotypes = api.upload("genotypes", *saved(tmp_path, formats.hapmap(population)))
    data = {"genotypes": genotypes, "phenotypes": api.records("phenotypes", records)}
    # The covariate repeats the intercept, which must not disturb the scan.
    job = api.run({"type": "gwas", "data": data, "traits": ["y"], "model": {"method": "ols", "covariates": ["one"]}})
    top = api.table(job, "associations").sort("p_value").row(0, named=True)
    assert (top["marker"], top["effect_allele"]) == (population.markers[0], population.alt[0])
    assert 2 < top["effect"] < 4
    checked = api.run({"type": "qc", "data": data})
    assert api.table(checked, "overlap")["shared"].to_list() == [60]


def test_a_cut_off_file_fails_with_its_cause(api, tmp_path):
    (name, bed), *others = formats.plink_bed(Population.random(5))
    error = api.upload_failure("genotypes", *saved(tmp_path, [(name, bed[:-5]), *others]))
    assert (error["code"], "is cut short" in error["message"]) == ("damaged_file", True)
