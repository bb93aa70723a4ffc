"""BrAPI replies as phenotypes, pedigrees and genotypes."""

import copy
import gzip
import json
import random
from contextlib import suppress

import numpy as np
import pytest

from kinfold.core.base.errors import InputError
from tests.readers import formats
from tests.readers.brapi import (
    call_sets,
    files,
    flattened,
    genotype_replies,
    germplasm,
    matrix,
    observation,
    paged,
    reply,
    unit,
)
from tests.readers.formats import Population, text

PLOTS = [
    unit(
        "101", "A", observation("yield", "7.125"), observation("height", 90), x=1, y="4", above={"rep": 1, "block": 2}
    ),
    unit("102", "B", observation("yield", "987"), observation("height", ""), x=2, y=4, above={"replicate": "2"}),
    unit("101", "B", observation("yield", "6"), study="South"),
]
MAY, JUNE = "2024-05-01T10:00:00Z", "2024-06-01T10:00:00+02:00"


def rows(dataset, *columns):
    return dataset.data.table.select(columns).rows()


def parents(dataset):
    table = dataset.result.tables["individuals"].select("id", "parent1", "parent2")
    return {name: " ".join(sorted(filter(None, pair))) for name, *pair in table.iter_rows()}


def test_a_plot_is_a_record_with_its_design(upload):
    dataset = upload("phenotypes", *files(*paged(PLOTS, 2)))
    assert (dataset.summary.format, dataset.summary.id_column, dataset.warnings) == ("brapi", "germplasmName", {})
    assert rows(dataset, "germplasmName", "study", "replicate", "block", "row", "column", "yield", "height") == [
        ("A", "North", "1", "2", "4", "1", "7.125", "90"),
        ("B", "North", "2", None, "4", "2", "987", None),
        ("B", "South", None, None, None, None, "6", None),
    ]


def test_x_can_be_the_row_and_a_longitude_is_no_column(upload):
    turned, located = copy.deepcopy(PLOTS[:2])
    turned["observationUnitPosition"] |= {"positionCoordinateXType": "grid_row", "positionCoordinateYType": "GRID_COL"}
    located["observationUnitPosition"] |= {
        "positionCoordinateXType": "LONGITUDE",
        "positionCoordinateYType": "LATITUDE",
    }
    assert rows(upload("phenotypes", *files(reply([turned, located]))), "row", "column") == [("1", "4"), (None, None)]


def test_replies_may_come_in_any_wrapping(upload):
    pages = paged(PLOTS, 2)
    layout = reply([each | {"observations": None} for each in PLOTS])
    one_after_another = "".join(json.dumps(page, indent=1) for page in pages)
    expected = upload("phenotypes", *files(*pages)).data.table
    for uploaded in (
        [json.dumps(pages)],
        [one_after_another.encode("utf-16")],
        [gzip.compress(one_after_another.encode("utf-8-sig"))],
        [formats.zipped(*files(*pages))],
        files(*pages, *pages, reply(flattened(PLOTS))),
        files(reply(flattened(PLOTS)), layout),
    ):
        dataset = upload("phenotypes", *uploaded)
        assert (dataset.data.table.equals(expected), dataset.warnings) == (True, {})


def test_observations_alone_have_no_layout(upload):
    plants = [unit(f"103_plant_{k}", "C", observation("height", k), level="plant") for k in (1, 2)]
    dataset = upload("phenotypes", *files(reply(flattened(PLOTS + plants))))
    assert rows(dataset, "germplasmName", "height") == [("A", "90"), ("B", None), ("B", None), ("C", "1.5")]
    assert "no_layout" in dataset.warnings


@pytest.mark.parametrize("with_plot", [True, False])
@pytest.mark.parametrize(
    "link", [{"above": {"plot": "101"}}, {"additionalInfo": {"observationUnitParent": "North-101"}}]
)
def test_plants_are_not_extra_plots(upload, link, with_plot):
    plot = unit("101", "A", observation("yield", 5), above={"rep": 1})
    plants = [
        unit(f"p{k}", "A", observation("height", height), observation("yield", 1), level="plant", **link)
        for k, height in enumerate(["10", "20", "", "60"])
    ]
    elsewhere = unit("101", "A", observation("height", 1), study="South")
    dataset = upload("phenotypes", *files(reply([*plants, *[plot] * with_plot, elsewhere])))
    assert rows(dataset, "study", "height", "yield") == [
        ("North", "30", "5" if with_plot else "1"),
        ("South", "1", None),
    ]


def test_plots_that_are_numbered_within_a_replicate_keep_their_own_plants(upload):
    plants = [
        unit(f"p{rep}", "A", observation("height", rep), level="plant", above={"rep": rep, "plot": 1}) for rep in (1, 2)
    ]
    assert rows(upload("phenotypes", *files(reply(plants))), "replicate", "height") == [("1", "1"), ("2", "2")]


def test_a_plant_finds_its_plot_by_what_little_it_says(upload):
    plots = [unit(str(k), line, above={"rep": k // 3, "block": 7}) for k, line in enumerate("ABCAB")]
    plants = [
        unit("coded", "A", observation("y", 1), level="plant", above={"rep": 1, "plot": 3}),
        unit("only C", "C", observation("y", 2), level="plant"),
        unit("either B", "B", observation("y", 3), level="plant"),
    ]
    dataset = upload("phenotypes", *files(reply(plots + plants)))
    assert dataset.data.table["y"].to_list() == [None, None, "2", "1", None]
    assert "'either B'" in dataset.warnings["units_left_out"]


def test_a_plant_stays_in_its_treated_subplot(upload):
    units = [unit("1", "A")]
    for name, y in [("wet", 3), ("dry", 4)]:
        treated = [{"factor": "water", "modality": name}]
        units.append(unit(name, "A", level="subplot", above={"plot": "1"}, treatments=treated))
        within = {"observationUnitParent": f"North-{name}"}
        units.append(unit(f"p{y}", "A", observation("y", y), level="plant", additionalInfo=within))
    assert rows(upload("phenotypes", *files(reply(units))), "water", "y")[1:] == [("wet", "3"), ("dry", "4")]


def test_treated_plants_are_averaged_by_treatment(upload):
    plants = [
        unit(f"p{y}", "A", observation("y", y), level="plant", above={"plot": "1"})
        | {"treatments": [{"factor": "water", "modality": name}]}
        for name, y in [("wet", 1), ("dry", 10), ("wet", 3), ("dry", 20)]
    ]
    dataset = upload("phenotypes", *files(reply([*plants, unit("1", "A")])))
    assert rows(dataset, "water", "y")[:2] == [("wet", "2"), ("dry", "15")]


def test_trees_and_treated_subplots_are_records_and_means_are_not(upload):
    trees = [unit(f"t{k}", "A", observation("y", k), level="plant", study="Orchard") for k in (1, 2)]
    halves = [
        unit(name, "B", observation("y", y), level="sub-plot", above={"plot": "1"})
        | {"treatments": [{"factor": "water", "modality": name}]}
        for name, y in [("wet", 3), ("dry", 4)]
    ]
    others = [unit("1", "B"), unit("e", "B", observation("y", 5), level="entry"), unit("2", "BLANK")]
    dataset = upload("phenotypes", *files(reply(trees + halves + others)))
    assert rows(dataset, "y", "water") == [("1", None), ("2", None), ("3", "wet"), ("4", "dry"), (None, None)]
    assert "'e'" in dataset.warnings["units_left_out"]


@pytest.mark.parametrize("code", ["dead", "-999", "-99999"])
def test_a_code_does_not_vanish_in_the_mean_of_plants(upload, code):
    plants = [unit(str(y), "A", observation("y", y), level="plant", above={"plot": 1}) for y in ("2,5", code, "3,5")]
    assert rows(upload("phenotypes", *files(reply(plants))), "y") == [(code,)]
    assert rows(upload("phenotypes", *files(reply(plants)), missing=[code]), "y") == [("3",)]


@pytest.mark.parametrize(
    ("repeats", "values"), [("mean", ["3"]), ("first", ["2"]), ("last", ["4"]), ("keep", ["4", "2"])]
)
def test_a_second_value_of_a_plot_needs_an_option(upload, repeats, values):
    twice = unit("1", "A", observation("y", 4, JUNE), observation("y", 2, MAY))
    uploaded = files(reply([twice, unit("2", "B", observation("y", 9, MAY), observation("y", "9.0"))]))
    assert "Unit '1' has several values of 'y': '4', '2'. Set `repeats`" in upload.refusal("phenotypes", *uploaded)
    dataset = upload("phenotypes", *uploaded, repeats=repeats)
    assert [y for name, y in rows(dataset, "germplasmName", "y") if name == "A"] == values


def test_the_last_value_cannot_be_told_without_time_stamps(upload):
    uploaded = files(reply([unit("1", "A", observation("y", 4, JUNE), observation("y", 2))]))
    assert "do not tell which is the last" in upload.refusal("phenotypes", *uploaded, repeats="last")


def test_days_and_years_stay_apart(upload):
    series = observation("height", 1, MAY), observation("height", 2, JUNE), observation("yield", 7, JUNE)
    dataset = upload("phenotypes", *files(reply([unit("1", "A", *series)])))
    assert rows(dataset, "date", "height", "yield") == [("2024-05-01", "1", "7"), ("2024-06-01", "2", None)]
    harvests = [observation("y", year % 10, season=[{"year": year, "season": str(year)}]) for year in (2023, 2024)]
    assert rows(upload("phenotypes", *files(reply([unit("1", "A", *harvests)]))), "year", "y") == [
        ("2023", "3"),
        ("2024", "4"),
    ]


def test_things_of_one_name_stay_apart(upload):
    variables = [observation("y", 1), observation("y", 2, observationVariableDbId="other"), observation("row", 3)]
    units = [unit("1", "A", *variables, y=8), unit("2", "A", studyDbId="again")]
    dataset = upload("phenotypes", *files(reply(units)))
    assert rows(dataset, "study", "y (v-y)", "y (other)", "row", "row (v-row)")[0] == ("North (s-North)", *"1283")
    namesakes = files(reply([*units, unit("3", "A", germplasmDbId="g-2")]))
    assert "`id_column`" in upload.refusal("phenotypes", *namesakes)
    assert upload("phenotypes", *namesakes, id_column="germplasmDbId").data.ids == ["g-A", "g-A", "g-2"]


def test_names_come_from_further_replies(upload):
    bare = {"observationUnitDbId": 1, "germplasmDbId": "g-A", "observationVariableDbId": 5, "studyDbId": 2, "value": 3}
    variables = reply([{"observationVariableDbId": "5", "observationVariableName": "y"}])
    studies = reply([{"studyDbId": "2", "studyName": "North", "locationName": "Hill"}])
    assert "Add the replies of /germplasm" in upload.refusal("phenotypes", *files(reply([bare])))
    dataset = upload("phenotypes", *files(reply([bare]), variables, studies, reply([germplasm("A")])))
    assert rows(dataset, "germplasmName", "study", "location", "y") == [("A", "North", "Hill", "3")]


def test_missing_pages_are_pointed_out_but_not_drifting_totals(upload):
    first, second = paged(PLOTS, 2)
    assert "2 of 3 objects of /observationunits" in upload("phenotypes", *files(first, first)).warnings["pages_missing"]
    second["metadata"]["pagination"]["totalCount"] = 9
    assert not upload("phenotypes", *files(second, first)).warnings


@pytest.mark.parametrize(
    ("content", "wording"),
    [
        ({"metadata": {}, "result": {"searchResultsDbId": "7"}}, "only the id of a search"),
        ({"metadata": {"status": [{"messageType": "ERROR", "message": "Log in"}]}, "result": None}, "'Log in'"),
        (reply([""]), "holds no such data"),
        (reply([germplasm("A")]), "holds replies of /germplasm"),
        (reply([["1", "2"]], headerRow=["a", "b"]), "a /table call"),
        ({"id": "A"}, "neither a list of records nor a whole BrAPI reply"),
    ],
)
def test_a_reply_without_the_data_says_what_it_is(upload, content, wording):
    assert wording in upload.refusal("phenotypes", *files(content))


def node(name, **by_type):
    return germplasm(name, parents=[germplasm(parent, parentType=role) for role, parent in by_type.items()])


def test_listed_parents_and_progeny(upload):
    nodes = [
        node("C", FEMALE="A", male="B") | {"pedigreeString": "X/Y", "siblings": [germplasm("S")]},
        node("D", SELF="C") | {"progeny": [germplasm("E", parentType="MALE"), germplasm("F", parentType="FEMALE")]},
        germplasm("F", parents=[{"germplasmDbId": f"g-{name}", "parentType": "MALE"} for name in "BD"]),
        node("G", FEMALE="A", POPULATION="bulk"),
        node("H", CLONAL="G"),
    ]
    dataset = upload("pedigree", *files(reply(nodes)))
    assert parents(dataset) == {"A": "", "B": "", "C": "A B", "D": "C C", "E": "D", "F": "B D", "G": "A", "H": "G G"}
    assert set(dataset.warnings) == {"clones_in_pedigree", "parents_unknown"}
    assert parents(upload("pedigree", *files(reply(nodes[3:])), synonyms={"H": "G"})) == {"A": "", "G": "A"}


@pytest.mark.parametrize(
    ("string", "expected"),
    [
        ("NA/NA", {"X": ""}),
        ("/", {"X": ""}),
        ("A/NA", {"X": "A"}),
        ("A / B", {"X": "A B"}),
        ("T92/03/A", {"X": "A T92/03", "T92/03": ""}),
        ("A/B//C/3/D", {"X": "A/B//C D", "A/B//C": "A/B C", "A/B": "A B"}),
        ("A*3/B", {"X": "A A*2/B", "A*2/B": "A A/B", "A/B": "A B"}),
        ("A/2*B", {"X": "A/B B", "A/B": "A B"}),
    ],
)
def test_pedigree_strings(upload, string, expected):
    found = parents(
        upload("pedigree", *files(reply([germplasm("X", pedigree=string), *map(germplasm, ["A", "T92/03"])])))
    )
    assert {name: found[name] for name in expected} == expected
    assert "NA" not in found


@pytest.mark.parametrize("string", ["P/Q/R", "selected from a landrace"])
def test_an_unclear_pedigree_string_stops(upload, string):
    uploaded = files(reply([germplasm("X", pedigree=string), germplasm("Y", pedigree="A/B")]))
    assert "`unclear_pedigrees`" in upload.refusal("pedigree", *uploaded)
    assert parents(upload("pedigree", *uploaded, unclear_pedigrees="unknown")) == {
        "A": "",
        "B": "",
        "X": "",
        "Y": "A B",
    }


def test_germplasm_with_synonyms_is_no_table_of_synonyms(upload):
    replies = [reply([germplasm(name, synonyms=[{"synonym": "x"}], pedigree="A/B")]) for name in "CD"]
    dataset = upload("pedigree", *files(*replies), "synonym,id\nA,Z\n")
    assert parents(dataset) == {"B": "", "Z": "", "C": "B Z", "D": "B Z"}


def test_a_paged_matrix_is_the_same_dataset_as_its_vcf(upload):
    population = Population.random(3)
    dataset = upload("genotypes", *files(*genotype_replies(population)))
    assert dataset.data.fingerprint == upload("genotypes", *formats.vcf(population)).data.fingerprint
    assert (dataset.summary.format, dataset.summary.id_column, dataset.warnings) == ("brapi", "germplasmName", {})


def test_a_hole_in_the_matrix_stops(upload):
    replies = genotype_replies(Population.random(3))
    assert "call set 'c10' at variant 'v0'" in upload.refusal("genotypes", *files(replies[0], *replies[2:]))


def one_variant(calls, **result):
    return files(matrix(["v"], ["c0", "c1", "c2"], [calls], **result), call_sets("xyz"))


@pytest.mark.parametrize(
    ("calls", "result", "options", "dosages"),
    [
        (["0", "0/1", "1"], {"expandHomozygotes": False}, {}, [0, 1, 2]),
        (["0", "0/1/1/1", "1"], {"expandHomozygotes": False}, {}, [0, 3, 4]),
        (["0", ".", "1"], {"expandHomozygotes": False}, {"ploidy": 4}, [0, None, 4]),
        (["0", "0/1", "1"], {}, {"bare_calls": "allele"}, [0, 1, 2]),
        ([0, 1, None], {}, {"bare_calls": "dosage"}, [0, 1, None]),
        (["0.5", "2", ""], {}, {"bare_calls": "dosage"}, [0.5, 2, None]),
        (["1:1", "0;1", "1:-"], {"sepPhased": ";", "sepUnphased": ":", "unknownString": "-"}, {}, [2, 1, None]),
        (["AnullT", "T", "AA"], {}, {}, [1, 2, 0]),
        (["AT", "A/AT", "A"], {"expandHomozygotes": False}, {}, [2, 1, 0]),
    ],
)
def test_spellings_of_calls(upload, calls, result, options, dosages):
    dataset = upload("genotypes", *one_variant(calls, **result), **options)
    assert (dataset.data.ids, [row[0] for row in dataset.dosages]) == (["x", "y", "z"], dosages)


@pytest.mark.parametrize("calls", [["0", "1", "1"], ["0", "1", "2"]])
@pytest.mark.parametrize("expanded", [None, True, False])
def test_a_bare_number_stops(upload, calls, expanded):
    assert "`bare_calls`" in upload.refusal("genotypes", *one_variant(calls, expandHomozygotes=expanded))


def test_a_bare_number_stops_even_beside_heterozygotes(upload):
    assert "`bare_calls`" in upload.refusal("genotypes", *one_variant(["0", "0/1", "1"]))
    assert "more than one way" in upload.refusal("genotypes", *one_variant(["0", "0/1", "1"]), bare_calls="dosage")


def test_gigwas_ids_and_positions(upload):
    columns = ["db§1", "db§2"]
    calls = matrix(["db§m1", "db§m2"], columns, [["0/1", "1/1"], ["0/2", "0/0"]])
    runs = reply([{"callSetDbId": each, "callSetName": each[-1], "sampleDbId": each} for each in columns])
    samples = reply([{"sampleDbId": each, "germplasmDbId": f"db§line{each[-1]}"} for each in columns])
    variants = reply([{"variantDbId": "db§m1", "referenceName": "3", "start": 50, "end": 50}])
    assert "/samples" in upload.refusal("genotypes", *files(calls, runs))
    assert upload("genotypes", *files(calls), id_column="callSetDbId").data.ids == columns
    dataset = upload("genotypes", *files(calls, runs, samples, variants))
    assert (dataset.data.ids, dataset.data.markers[:, :3].rows()) == (["line1", "line2"], [("m1", "3", 50)])
    assert "more than two alleles" in dataset.excluded["m2"]


def test_calls_may_repeat_but_not_contradict(upload):
    def calls(*genotypes):
        named = {"callSetDbId": 1, "callSetName": "x", "variantDbId": 9, "variantName": "m"}
        return files(reply([named | each for each in genotypes]))

    same = {"genotypeValue": "1|0"}, {"genotype": {"values": [0, 1]}}, {"genotype": {"values": ""}}
    dataset = upload("genotypes", *calls(*same), "marker,chr,pos\nm,2,5\n")
    assert (dataset.dosages, dataset.marker_column("chromosome")) == ([[1]], ["2"])
    differing = calls(*same, {"genotypeValue": "1/1"})
    assert "two different calls" in upload.refusal("genotypes", *differing)
    assert [upload("genotypes", *differing, duplicates=which).dosages for which in ("first", "last")] == [[[1]], [[2]]]


def test_breedbases_own_replies(upload, shared):
    def of(*names):
        return [shared / f"data/brapi/replies/breedbase_{name}.json" for name in names]

    units = upload("phenotypes", *of("observationunits", "observationlevels"))
    assert rows(units, "germplasmName", "replicate", "block")[0] == ("IITA-TMS-IBA980581", "1", "1")
    assert set(units.warnings) == {"pages_missing", "no_observations"}
    measured = upload("phenotypes", *of("observations", "variables"))
    assert rows(measured, "year", "dry matter content percentage|CO_334:0000092") == [("2014", "30.1")]
    assert parents(upload("pedigree", *of("germplasm", "germplasm_pedigree")))["test5P004"] == (
        "test_accession4 test_accession5"
    )
    calls = of("calls", "search_calls_result", "callsets", "variantset_callsets", "variantsets")
    assert "`bare_calls`" in upload.refusal("genotypes", *calls)
    dataset = upload("genotypes", *calls, bare_calls="dosage")
    given = [float(call["genotype"]["values"]) for call in json.loads(calls[0].read_text())["result"]["data"]]
    assert (dataset.data.ids, dataset.dosages) == (["UG120001"], [given])


def slots(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ():
        yield value, key
        yield from slots(item)


SAMPLES = {
    "phenotypes": [reply([*PLOTS, unit("p", "A", observation("y", 1, MAY), level="plant", above={"plot": "101"})])],
    "pedigree": [reply([node("C", FEMALE="A", MALE="B"), germplasm("D", pedigree="A/C//B")])],
    "genotypes": genotype_replies(Population.random(0, 4, 2)),
}
ODD_VALUES = [None, "", "a\tb\n", "\ud800", "^.$", "²", 7, -1e400, True, [], [[]], ["x"], {}, [{}]]


@pytest.mark.parametrize("kind", SAMPLES)
def test_a_field_of_any_type_leaves_a_sound_dataset_or_a_named_error(upload, kind, seeds=range(60)):
    for seed in seeds:
        rng, replies = random.Random(seed), copy.deepcopy(SAMPLES[kind])
        for holder, key in rng.sample(list(slots(replies)), 4):
            holder[key] = rng.choice(ODD_VALUES)
        with suppress(InputError):
            assert all(upload(kind, *files(*replies)).data.ids)


def test_a_portal_hands_on_its_replies_and_gets_the_fit_of_plain_files(api, tmp_path):
    population, rng = Population.random(7, n=40, p=30), np.random.default_rng(0)
    values = population.dosages.clip(0) @ rng.normal(size=30)
    records = [
        [name, rep, round(value + 3 * rep + rng.normal(), 3)]
        for rep in (1, 2)
        for name, value in zip(population.ids, values, strict=True)
    ]
    units = [unit(str(k), name, observation("y", y), above={"rep": rep}) for k, (name, rep, y) in enumerate(records)]

    def saved(*pairs):
        for name, content in pairs:
            (tmp_path / name).write_bytes(content)
        return [tmp_path / name for name, _ in pairs]

    def fitted(genotypes, phenotypes):
        data = {"genotypes": genotypes, "phenotypes": phenotypes}
        job = api.run({"type": "fit", "data": data, "traits": ["y"], "model": {"factors": ["replicate"]}})
        return api.table(job, "predictions").sort("id")

    as_json = api.succeeded(
        api.http.post("/v1/datasets", json={"kind": "phenotypes", "replies": paged(units, 30)}).json()
    )
    from_replies = fitted(api.upload("genotypes", *saved(*files(*genotype_replies(population)))), as_json["id"])
    table = saved(("plots.csv", text([["id", "replicate", "y"], *records])))
    from_files = fitted(api.upload("genotypes", *saved(*formats.vcf(population))), api.upload("phenotypes", *table))
    assert from_replies.equals(from_files)
