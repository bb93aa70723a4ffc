"""A record that is sent twice never counts twice, and an honest repeat is never stopped."""

import numpy as np
import pytest

from kinfold.core.base.errors import InputError
from tests.readers.formats import text

HEADER = ["id", "year", "rep", "yield"]


def season(year):
    values = np.random.default_rng(year).normal(8, 1, 80).round(2)
    return [[f"L{i // 2}", year, 1 + i % 2, value] for i, value in enumerate(values)]


def corrected(rows, count):
    return [[*row[:-1], round(row[-1] + (i < count), 2)] for i, row in enumerate(rows)]


RESENT = {
    "the same": [HEADER, *season(2023)],
    "cumulative": [HEADER, *season(2024), *season(2023)[::-1]],
    "overlapping": [HEADER, *season(2023)[:3], *season(2024)],
    "half corrected": [HEADER, *corrected(season(2023), 40)],
    "saved with more decimals": [HEADER, *([*row[:-1], f"{row[-1]:.4f}"] for row in season(2023))],
    "with a new trait": [[*HEADER, "protein"], *([*row, 12] for row in season(2023))],
    "without its design": [["id", "Yield"], *([row[0], row[-1]] for row in season(2023) + season(2024))],
}


@pytest.mark.parametrize("name", RESENT)
def test_records_that_come_again_stop_the_upload(upload, name):
    first, second = text([HEADER, *season(2023)]), text(RESENT[name])
    assert upload.refusal("phenotypes", first, second).startswith("resent_records")
    sources = upload("phenotypes", first), upload("phenotypes", second)
    with pytest.raises(InputError, match=r"`key`.*`on_conflict`"):
        upload.combine(*sources)
    assert upload.combine(*sources, on_conflict="keep").summary.records == 80 + len(RESENT[name]) - 1


@pytest.mark.parametrize("later", ["id,y\nA,1\nB,2\n", "id,y\nB,2\nA,1\nC,3\n"])
def test_so_does_a_tiny_table(upload, later):
    assert upload.refusal("phenotypes", "id,y\nA,1\nB,2\n", later).startswith("resent_records")


def test_so_do_the_same_plots_with_one_trait_calculated_anew(upload):
    files = (text([[*HEADER, "kg"], *([*row, row[-1] * area] for row in season(2023))]) for area in (10, 12))
    assert upload.refusal("phenotypes", *files).startswith("resent_records")


def test_so_do_corrected_scores_of_the_same_plots(upload):
    rows = [[f"L{i}", 2024, i, i % 2] for i in range(40)]
    files = (text([["id", "year", "plot", "awns"], *each]) for each in (rows, corrected(rows, 3)))
    assert upload.refusal("phenotypes", *files).startswith("resent_records")


SCALES = {
    "rare disease": lambda z: (z > 1.7).astype(int),
    "scores": lambda z: np.clip(3 + z, 1, 5).round(),
    "whole centimetres": lambda z: (90 + 8 * z).round(),
    "one decimal": lambda z: (8 + z).round(1),
}


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize(("individuals", "records"), [(30, 1), (300, 1), (60, 4)])
def test_honest_repeats_pass_without_a_column_that_tells_them_apart(upload, scale, individuals, records):
    random = np.random.default_rng(individuals)
    own, birth_weight = random.normal(size=individuals), random.normal(40, 4, individuals).round(1)
    who = np.repeat(np.arange(individuals), records)

    def year():
        values = SCALES[scale](0.85 * own[who] + 0.5 * random.normal(size=len(who)))
        return text([["id", "birth_weight", "y"], *zip(who + 100, birth_weight[who], values, strict=True)])

    assert upload("phenotypes", year(), year()).summary.records == 2 * len(who)


def test_the_same_values_in_another_year_or_other_traits_of_the_same_plots_pass(upload):
    assert upload("phenotypes", "id,year,awns\nA,1,1\nB,1,0\n", "id,year,awns\nA,2,1\nB,2,0\n").summary.records == 4
    assert upload("phenotypes", "id,plot,y\nA,1,1.5\nB,2,2.5\n", "id,plot,z\nA,1,3\nB,2,4\n").summary.records == 4


def test_a_key_keeps_each_record_once(upload):
    first, cumulative = upload("phenotypes", text(RESENT["the same"])), upload("phenotypes", text(RESENT["cumulative"]))
    combined = upload.combine(first, cumulative, key=HEADER[:3])
    assert combined.data.numbers("yield").tolist() == [row[-1] for row in season(2023) + season(2024)]


def test_a_conflict_is_named_and_settled(upload):
    old = ("old.csv", "id,plot,y,z,w\nA,1,1.50,7,3\nB,2,2,8,4\nC,3,,9,5\n")
    new = ("new.csv", "id,plot,y,z\nA,1,1.5,7\nB,2,2.5,\nC,3,3,9\n")
    refusal = upload.refusal("phenotypes", old, new, key=["plot"])
    assert "For id 'B', row 3 of 'old.csv' and row 3 of 'new.csv' differ in 'y'. Set `on_conflict`" in refusal
    first, last = (upload("phenotypes", old, new, key=["plot"], on_conflict=each).data for each in ("first", "last"))
    assert first.table.rows()[1:] == [("B", "2", "2", "8", "4"), ("C", "3", "3", "9", "5")]
    assert last.table.rows()[1:] == [("B", "2", "2.5", None, "4"), ("C", "3", "3", "9", "5")]
    assert last.places[1] == "row 3 of 'new.csv'"


def test_a_key_that_would_lose_replicates_is_refused(upload):
    files = text(RESENT["the same"]), text(RESENT["cumulative"])
    assert upload.refusal("phenotypes", *files, key=["id", "year"], on_conflict="last").startswith("key_not_unique")
    assert upload.refusal("phenotypes", files[0], "id,yield\nA,1\n", key=HEADER[:3]).startswith("incomplete_key")
    assert "Did you mean 'year'" in upload.refusal("phenotypes", *files, key=["yaer"])
