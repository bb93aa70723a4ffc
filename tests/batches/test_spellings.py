import polars as pl
import pytest

from tests.batches.breeding import TRAINING


@pytest.mark.parametrize("kind", ["genotypes", "pedigree"])
def test_many_ids_in_another_spelling_stop_a_job_and_a_few_do_not(bench, program, kind):
    pedigree = pl.DataFrame({"id": program.panel.ids, "sire": [f"s{i // 5}" for i in range(300)], "dam": "0"})
    source = program.upload(bench, TRAINING) if kind == "genotypes" else bench.upload("pedigree", pedigree)
    fields = {"traits": ["y"], "model": {"relationship": "genomic" if kind == "genotypes" else "pedigree"}}

    def data(misspelt):
        ids = pl.when(pl.int_range(200) < misspelt).then(pl.col("id").str.to_lowercase()).otherwise("id")
        return {kind: source, "phenotypes": bench.upload("phenotypes", program.records[TRAINING].with_columns(id=ids))}

    assert bench.refusal("fit", data(80), **fields).startswith("near_matches: 80 of the 200")
    assert "near_matches" in bench.run("fit", data(80), near_matches="keep", **fields).warnings
    assert "near_matches" in bench.run("fit", data(12), **fields).warnings
