"""Pedigrees and kinships."""

import numpy as np
import pytest

from kinfold.core.base.errors import InputError
from kinfold.core.data.pedigree import descents_of, generations
from tests.readers.formats import text

FAMILY = {"1": (), "2": (), "3": ("1", "2"), "4": ("3",), "5": ("4", "4")}


def parents(dataset):
    pedigree = dataset.data
    assert (pedigree.parents < np.arange(len(pedigree.ids))[:, None]).all()
    return {name: tuple(filter(None, pair)) for name, *pair in descents_of(pedigree).iter_rows()}


@pytest.mark.parametrize(
    "content",
    [
        "id,sire,dam\n1,0,0\n2,0,0\n3,1,2\n4,3,0\n5,4,4\n",
        "calf,dam,sire\n5,4,4\n4,NA,3\n3,2,1\n",
        "Mother,born,Animal,Father\n4,2020,5,4\n,2019,4,3\n1,2018,3,2\nUnknown,2017,1,unknown\n",
        "id,parent1,parent2\n3,1,0\n3,1,2\n3,2,1\n4,3,0\n5,4,4\n",
        "id,sire,dam\n1,,\n3,1.0,2.0\n4,3.0,0.0\n5,4.0,4.0\n",
        "3 1 2\n4 3 0\n5 4 4\n",
        *(f"id,sire,dam\n1,{x},{x}\n2,{x},{x}\n3,1,2\n4,3,{x}\n5,4,4\n" for x in ["000", "UNK", "-1", "-9999", "--"]),
        "Year,Cross,Cross_Parent1,Cross_Parent2\n2020,3,1,2\n2021,4,3,\n2022,5,4,4\n2023,5,4,4\n",
        "id,sire,dam,sire_code\n3,1,2,x\n4,3,,y\n5,4,4,z\n",
        "ID,Name,Vater,Mutter\n11,3,1,2\n12,4,3,\n13,5,4,4\n",
        "1,,\n3,1,2\n4,3,\n5,4,4\n",
    ],
)
def test_one_family_however_it_is_written(upload, content):
    assert parents(upload("pedigree", content)) == FAMILY


def test_a_code_with_a_row_and_a_sire_of_all_are_individuals(upload):
    assert parents(upload("pedigree", "id,sire,dam\n-1,0,0\nA,-1,0\n"))["A"] == ("-1",)
    assert parents(upload("pedigree", "id,sire,dam\nA,S,0\nB,S,0\nC,S,D\n"))["B"] == ("S",)
    assert parents(upload("pedigree", "id,sire,dam\nA,Unk,0\n", not_missing=["Unk"]))["A"] == ("Unk",)


def test_both_parents_of_most_founders_must_be_explained(upload):
    content = "id,sire,dam\nA,XX,XX\nB,XX,XX\nC,A,B\nD,A,B\nE,C,D\n"
    assert "'XX' has no row, and is both parents of 2 of the 2 founders" in upload.refusal("pedigree", content)
    assert parents(upload("pedigree", content, missing=["XX"]))["A"] == ()
    assert parents(upload("pedigree", content, not_missing=["XX"]))["A"] == ("XX", "XX")


def test_a_second_parent_under_a_strange_name_is_not_lost(upload):
    assert "'ram'" in upload.refusal("pedigree", "id,dam,ram\nA,,\nB,,\nC,A,B\n")
    assert not upload("pedigree", "id,dam,sex,year\nA,,F,2020\nB,A,M,2022\n").warnings


def test_only_a_first_row_that_may_be_a_header_is_warned_of(upload):
    assert not upload("pedigree", "A 0 0\nB A 0\n").warnings
    assert "no_header" in upload("pedigree", "lamb ram ewe\nA 0 0\nB A 0\n").warnings


def test_a_cow_whose_name_means_mother_is_no_header(upload):
    assert parents(upload("pedigree", "Bob 0 0\nMae 0 0\nKit Bob Mae\n")) == {
        "Bob": (),
        "Mae": (),
        "Kit": ("Bob", "Mae"),
    }


def test_corrected_parents(upload):
    old, new = (
        upload("pedigree", f"id,sire,dam\nC,{sire},B\n{rest}\n") for sire, rest in [("A", "D,C,B"), ("S", "D,C,0")]
    )
    with pytest.raises(InputError, match="`on_conflict`"):
        upload.combine(old, new)
    for choice, pair in {"first": ("A", "B"), "last": ("B", "S")}.items():
        merged = parents(upload.combine(old, new, on_conflict=choice))
        assert (merged["C"], merged["D"]) == (pair, ("B", "C"))


def test_generations_are_those_of_their_definition():
    random = np.random.default_rng(0)
    in_order = np.array([random.integers(-1, i, 2) for i in range(300)])
    expected = {-1: -1}
    for i, pair in enumerate(in_order):
        expected[i] = 1 + max(expected[parent] for parent in pair)
    order = random.permutation(300)
    shuffled = np.append(np.argsort(order), -1)[in_order[order]]
    assert generations(shuffled).tolist() == [expected[i] for i in order]


def test_mothers_only(upload):
    assert parents(upload("pedigree", "line,mother\nC,B\nB,A\n")) == {"A": (), "B": ("A",), "C": ("B",)}


@pytest.mark.parametrize(
    ("rows", "named"),
    [
        ("A,A,0", "'A' is its own parent"),
        ("A,B,0\nB,C,0\nC,A,0\nD,A,0", "is its own ancestor, by way of"),
        ("C,A,B\nC,A,D", "'C' has two different pairs of parents: 'A', 'B' and 'A', 'D'"),
        ("0,A,B", "stands for an unknown individual"),
    ],
)
def test_an_impossible_pedigree_names_the_individuals(upload, rows, named):
    assert named in upload.refusal("pedigree", f"id,sire,dam\n{rows}\n")


def test_more_than_three_unnamed_columns_are_not_guessed_at(upload):
    content = "f 3 1 2 1 -9\nf 4 3 0 2 -9\nf 5 4 4 1 -9\n"
    assert "`columns`" in upload.refusal("pedigree", content)
    assert "`columns`" in upload.refusal("pedigree", "C,A,B,male\nD,A,B,female\n")
    assert parents(upload("pedigree", content, columns=["herd", "id", "sire", "dam", "sex", "y"])) == FAMILY


def test_a_misspelt_parent_is_pointed_out_and_can_be_merged(upload):
    content = "id,sire,dam\nB73,0,0\nF1,b73,Mo17\n"
    assert "'b73' and 'B73'" in upload("pedigree", content).warnings["near_matching_parents"]
    assert parents(upload("pedigree", content, synonyms={"b73": "B73"}))["F1"] == ("B73", "Mo17")


def test_pedigrees_combine(upload):
    combined = upload.combine(
        upload("pedigree", "id,sire,dam\n4,3,0\n5,4,4\n"), upload("pedigree", "id,sire,dam\n3,1,2\n")
    )
    assert parents(combined) == FAMILY
    table = combined.result.tables["individuals"]
    assert table.select("generation", "offspring").rows() == [(0, 1), (0, 1), (1, 1), (2, 1), (3, 0)]


K = [[1, 0.5, 0], [0.5, 1.25, 0.25], [0, 0.25, 2]]
IDS = ["7", "8", "9"]
ROWS = [[name, *row] for name, row in zip(IDS, K, strict=True)]
PAIRS = [[IDS[i], IDS[j], K[i][j]] for i in range(3) for j in range(i + 1)]


@pytest.mark.parametrize(
    "files",
    [
        [text(ROWS)],
        [text([["3"], *ROWS], "\t")],
        [text([["##Matrix_Type=Centered_IBS"], ["3", "", "", ""], *ROWS], "\t")],
        [text([["calf", *IDS], *ROWS])],
        [text([["", "X7", "X8", "X9"], *ROWS])],
        [text([IDS, *K])],
        [text(PAIRS, " ")],
        [text([["id1", "id2", "g"], *([b, a, str(k).replace(".", ",")] for a, b, k in PAIRS)], ";")],
        [text([["", "Var1", "Var2", "value"], *([i, *row] for i, row in enumerate(PAIRS + PAIRS[1:2], 1))])],
        [text([["id", *IDS[::-1]], *([name, *row[::-1]] for name, *row in ROWS)])],
        [
            ("k.grm.id", "f 7\nf 8\nf 9\n"),
            ("k.grm.N.bin", bytes(24)),
            ("k.grm.bin", np.float32(K)[np.tril_indices(3)].tobytes()),
        ],
    ],
)
def test_one_kinship_however_it_is_written(upload, files):
    dataset = upload("kinship", *files)
    assert (dataset.data.ids, dataset.data.matrix.tolist(), dataset.warnings) == (IDS, K, {})
    assert dataset.result.tables["individuals"].row(2) == ("9", 2, 0.125, "8", 0.25)


@pytest.mark.parametrize(
    ("content", "code"),
    [
        (text(ROWS[:2]), "not_square"),
        (text([["id", *IDS], *ROWS[:2]]), "not_square"),
        (text(K), "missing_id"),
        (text(PAIRS[:3] + PAIRS[4:]), "bad_kinship"),
        (text([*PAIRS, ["8", "7", 0.1]]), "duplicate_ids"),
        (text([*PAIRS, ["7", "8", 0.1]]), "asymmetric_kinship"),
        ("1 1 8.2\n2 1 -3.1\n2 2 7.5\n", "bad_kinship"),
        ("A,1,0.5\nB,0.2,1\n", "asymmetric_kinship"),
        ("A,1,0\nB,0.5,1\n", "asymmetric_kinship"),
        ("A,1,NA\nB,NA,1\n", "bad_kinship"),
        ("A,0,3\nB,3,0\n", "bad_kinship"),
        ("A,1,0\nA,0,1\n", "duplicate_ids"),
    ],
)
def test_what_is_no_kinship_is_refused(upload, content, code):
    assert upload.refusal("kinship", content).startswith(code)


def test_a_kinship_that_is_not_positive_semi_definite_is_repaired_and_says_by_how_much(upload):
    dataset = upload("kinship", "A,1,1.5\nB,1.5,1\n")
    np.testing.assert_allclose(dataset.data.matrix, 1.25)
    assert "smallest eigenvalue is -0.5" in dataset.data.repair.message
    assert "by more than 0.25" in dataset.warnings["kinship_repaired"]


def test_a_singular_kinship_needs_no_repair(upload):
    assert upload("kinship", "A,1,1\nB,1,1\n").data.repair is None
    assert not upload("kinship", "A,1,1.0001\nB,1.0001,1\n").warnings
