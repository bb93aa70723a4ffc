import polars as pl
import pytest

from kinfold.core.base.errors import InputError
from kinfold.core.data.ids import near_matches, no_shared_ids
from kinfold.core.data.matching import match_markers


def markers(**alleles):
    rows = [(name, *(allele if allele != "?" else None for allele in pair)) for name, pair in alleles.items()]
    return pl.DataFrame(rows, dict.fromkeys(["marker", "effect_allele", "other_allele"], pl.String), orient="row")


@pytest.mark.parametrize(
    ("reference", "batch", "flipped"),
    [
        ("AG", "AG", False),
        ("AG", "ga", True),
        ("AG", "?A", True),
        ("AG", "?G", False),
        ("A?", "G?", True),
        ("AG", "??", False),
    ],
)
def test_swapped_alleles_are_flipped(reference, batch, flipped):
    assert match_markers(markers(m=reference), markers(m=batch)).flipped.tolist() == [flipped]


def test_markers_match_by_name_and_the_rest_are_named():
    match = match_markers(markers(a="AG", b="AG", c="AG", d="AG"), markers(e="AG", d="GA", b="AC", a="AG"))
    assert (match.reference.tolist(), match.batch.tolist(), match.flipped.tolist()) == ([0, 3], [3, 1], [False, True])
    assert sorted(match.excluded["name"]) == ["b", "c", "e"]


def test_a_batch_from_another_strand_loses_the_markers_that_would_hide_it():
    same, other = {f"s{j}": "AG" for j in range(30)}, [f"o{j}" for j in range(12)]
    reference = markers(**same, **dict.fromkeys(other, "AG"), hidden="AT")
    match = match_markers(reference, markers(**same, **dict.fromkeys(other, "TC"), hidden="TA"))
    assert set(match.excluded["name"]) == {*other, "hidden"}


def test_too_few_shared_markers_are_refused():
    with pytest.raises(InputError, match="shares 1 usable markers with the 3"):
        match_markers(markers(a="AG", b="AG", c="AG"), markers(a="AG", b="CT"))


def test_a_new_batch_is_aligned_to_the_first(upload):
    first = upload("genotypes", "marker,ref,alt,A,B\nm1,A,G,0,2\nm2,C,T,1,NA\nm3,A,C,0,1\nm4,A,G,2,2\n")
    second = upload("genotypes", "marker,ref,alt,C,D\nm5,A,G,1,1\nm3,A,T,0,0\nm2,T,C,0.5,NA\nm1,A,G,2,1\n")
    combined = upload.combine(first, second)
    assert (combined.data.ids, combined.marker_column("marker")) == (list("ABCD"), ["m1", "m2", "m4"])
    assert combined.dosages == [[0, 1, 2], [2, None, 2], [2, 1.5, None], [1, None, None]]
    assert combined.marker_column("mean") == [1.25, 1.25, 2]
    assert "contradict" in combined.excluded["m3"]
    assert set(combined.excluded) == {"m3", "m5"}


def test_batches_of_letters_that_each_show_one_allele_combine_as_one_file(upload):
    batches = [
        upload("genotypes", f"id,m\n{name},{call}\n") for name, call in {"x": "GG", "y": "AA", "z": "AG"}.items()
    ]
    combined = upload.combine(*batches)
    assert (combined.dosages, combined.marker_column("effect_allele")) == ([[0], [2], [1]], ["A"])


def test_later_batches_agree_where_the_first_has_no_call(upload):
    batches = [
        upload("genotypes", f"id,k,m\n{name},CT,{call}\n") for name, call in {"x": "NN", "y": "GG", "z": "AA"}.items()
    ]
    assert upload.combine(*batches).dosages == [[1, None], [1, 0], [1, 2]]


def test_dosages_that_cannot_be_checked_say_so(upload):
    dosages, more = upload("genotypes", "id,m\nA,2\n"), upload("genotypes", "id,m\nB,2\n")
    assert "alleles_unchecked" in upload.combine(dosages, upload("genotypes", "id,m\nC,AG\n")).warnings
    assert "alleles_unchecked" in upload.combine(dosages, more).warnings
    assert not upload.combine(dosages, more, trust_markers=True).warnings


def test_an_individual_in_two_batches(upload):
    first, second = upload("genotypes", "id,m\nA,0\nB,2\n"), upload("genotypes", "id,m\nA,2\nC,1\n")
    with pytest.raises(InputError, match="`duplicates`"):
        upload.combine(first, second)
    assert upload.combine(first, second, duplicates="last").dosages == [[2], [2], [1]]


def test_ploidies_must_agree(upload):
    with pytest.raises(InputError, match="`ploidy`"):
        upload.combine(upload("genotypes", "id,m\nA,2\n"), upload("genotypes", "id,m\nB,2\n", ploidy=4))


def test_near_matches():
    ours = ["b73", "X33.16", "2003", "4226.0", "MEF15655", "same", "SAME"]
    theirs = ["B73", "33-16", "02003", "4226", "MEF156-55-2", "same"]
    assert near_matches(ours, theirs) == list(zip(ours[:4], theirs, strict=False))


def test_no_shared_ids_shows_both_sides_and_the_likely_cause():
    assert "Ids in the genotypes: 'b73'. Ids in the records: 'B73'. Some nearly" in str(
        no_shared_ids("genotypes", ["b73"], "records", ["B73"])
    )
    assert "`orientation`" in str(no_shared_ids("genotypes", ["m1"], "records", ["B73"], markers=["B73"]))
