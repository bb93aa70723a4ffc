import polars as pl
import pytest

from kinfold.core.base.errors import InputError
from tests.batches.breeding import TRAINING
from tests.readers.uploading import Uploader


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


@pytest.mark.parametrize("combined", [False, True])
def test_many_parents_in_another_spelling_stop_a_pedigree_and_a_few_do_not(tmp_path, combined):
    upload, header = Uploader(tmp_path), "id,sire,dam\n"
    sires = "".join(f"{k},G1,G{k + 1}\n" for k in range(1, 5))

    def pedigree(padded, **options):
        calves = "".join(f"C{k},{k % 4 + 1:0{3 if k < padded else 1}},D{k}\n" for k in range(40))
        if combined:
            return upload.combine(upload("pedigree", header + sires), upload("pedigree", header + calves), **options)
        return upload("pedigree", header + sires + calves, **options)

    with pytest.raises(InputError, match=r"'001' and '1'.* cuts 40 of the .* `near_matches`"):
        pedigree(40)
    assert "near_matching_parents" in pedigree(40, near_matches="keep").warnings
    assert "near_matching_parents" in pedigree(1).warnings
    assert not pedigree(40, synonyms={f"00{k}": str(k) for k in range(1, 5)}).warnings
