"""A report claims what its tables show, and no more."""

import polars as pl
import pytest

from kinfold.worker.jobs.registry import ANALYSES
from kinfold.worker.views.findings import Outcome, cell
from kinfold.worker.views.tables import table_path

SOUND = {
    "predictive_ability": (0.5, 0.4, 0.6),
    "skill": (0.2, 0.1, 0.3),
    "genetic_beta": (1.0, 0.8, 1.2),
    "beta": (1.0, 0.9, 1.1),
    "bias": (0.0, -0.1, 0.1),
    "mse": (1.0, 0.9, 1.1),
}


@pytest.fixture
def story(tmp_path):
    def tell(type, spec, warnings=(), **tables):
        (tmp_path / "tables").mkdir()
        for name, rows in tables.items():
            pl.DataFrame(rows).with_columns(trait=pl.lit("y")).write_parquet(table_path(tmp_path, name))
        return list(
            ANALYSES[type].report.findings(
                Outcome({"type": type, "spec": spec, "warnings": [{"code": code} for code in warnings]}, tmp_path)
            )
        )

    return tell


@pytest.fixture
def validation(story):
    def tell(
        pair=("a", "b", "predictive_ability", 0.2, 0.1, 0.3), verdict="predictive_ability", seen=0, random=(), **changed
    ):
        metrics = SOUND | changed
        shared = {"verdict_metric": verdict, "individuals": 100, "splits": 10, "seen_individuals": seen}
        shared |= {name: values[0] for name, values in metrics.items()}
        return story(
            "validate",
            {"require": [], "models": {"a": {"random": random}}, "scheme": {"method": "kfold"}},
            ["small_folds"] * (verdict == "skill" and metrics["predictive_ability"][0] != 0),
            summary=[{"model": "b", "rank": 2} | shared, {"model": "a", "rank": 1} | shared],
            metrics=[
                {"model": "a", "metric": name, "estimate": value, "lower": lower, "upper": upper}
                for name, (value, lower, upper) in metrics.items()
            ],
            comparisons=[
                dict(zip(("model", "other_model", "metric", "difference", "lower", "upper"), pair, strict=True))
            ],
        )

    return tell


@pytest.mark.parametrize(
    ("pair", "verdict", "clear"),
    [
        (("a", "b", "predictive_ability", 0.2, 0.1, 0.3), "predictive_ability", True),
        (("b", "a", "predictive_ability", -0.2, -0.3, -0.1), "predictive_ability", True),
        (("a", "b", "predictive_ability", 0.1, -0.1, 0.3), "predictive_ability", False),
        (("b", "a", "predictive_ability", -0.1, -0.3, 0.1), "predictive_ability", False),
        (("a", "b", "mse", -0.2, -0.3, -0.1), "skill", True),
        (("b", "a", "mse", 0.2, 0.1, 0.3), "skill", True),
        (("a", "b", "mse", -0.1, -0.3, 0.1), "skill", False),
    ],
)
def test_a_model_is_called_better_only_if_the_paired_interval_says_so(validation, pair, verdict, clear):
    expected = "a predicts best, clearly ahead of b" if clear else "a scores best, but is not clearly better than b"
    assert validation(pair, verdict)[0].headline == f"y: {expected}"


def test_a_predictive_ability_that_may_be_zero_is_no_success(validation):
    (finding,) = validation(predictive_ability=(0.1, -0.05, 0.25))
    assert ("is not shown to predict" in finding.headline, finding.tone) == (True, "caution")


@pytest.mark.parametrize(
    ("pooled", "within", "ending", "tone"),
    [
        ((0.39, 0.3, 0.5), (0.18, 0.1, 0.3), "its ability is 0.18 within families, and 0.39 over all", "good"),
        ((0.39, 0.3, 0.5), (0.05, -0.1, 0.2), "it is not shown to rank sibs within a family", "caution"),
        ((0.1, -0.1, 0.3), (0.18, 0.1, 0.3), "it does rank sibs within a family", "caution"),
    ],
)
def test_the_verdict_rests_on_the_ability_within_families_too(validation, pooled, within, ending, tone):
    finding = validation(predictive_ability=pooled, within_family_ability=within)[0]
    assert (finding.headline.rpartition("; ")[2], finding.tone) == (ending, tone)


def test_with_small_folds_skill_decides_whatever_the_correlation(validation):
    pair = ("a", "b", "mse", -0.2, -0.3, -0.1)
    assert "is not shown to predict" in validation(pair, "skill", skill=(0.01, -0.1, 0.1))[0].headline


def test_skill_that_blocks_may_have_earned_is_not_credited_to_genetics(validation):
    finding = validation(("a", "b", "mse", -0.2, -0.3, -0.1), "skill", random=["block"])[0]
    assert "not all genetic" in " ".join(finding.details)


def test_unrelated_candidates_are_not_blamed_on_small_folds(validation):
    finding = validation(("a", "b", "mse", -0.2, -0.3, -0.1), "skill", predictive_ability=(0.0, 0.0, 0.0))[0]
    assert finding.details[0].startswith("No model here predicted any genetic differences")


def test_small_folds_are_named_as_the_reason_for_judging_by_errors(validation):
    assert "too small" in validation(("a", "b", "mse", -0.2, -0.3, -0.1), "skill")[0].details[0]


def test_without_intervals_nothing_is_called_sure(validation):
    (finding,) = validation(predictive_ability=(0.9, None, None))
    assert "no interval" in finding.headline


def test_fixed_effects_alone_are_compared_by_their_errors(validation):
    pair, zero = ("a", "b", "mse", -0.2, -0.3, -0.1), (0.0, 0.0, 0.0)
    finding = validation(pair, "skill", skill=zero, predictive_ability=zero)[0]
    assert finding.headline == "y: a predicts best, clearly ahead of b"
    assert "none of them can rank candidates" in " ".join(finding.details)


@pytest.mark.parametrize(
    ("changed", "words"),
    [
        ({}, "show no clear bias or inflation"),
        ({"genetic_beta": (0.6, 0.5, 0.7)}, "are inflated"),
        ({"genetic_beta": (0.6, 0.1, 1.1)}, "show no clear bias or inflation"),
        ({"genetic_beta": (1.6, 1.2, 2.0), "bias": (-1.0, -2.0, -0.5)}, "understate the differences and run too low"),
        ({"bias": (1.0, 0.5, 2.0)}, "run too high"),
    ],
)
def test_bias_and_inflation(validation, changed, words):
    assert validation(**changed)[1].headline == f"y: the predictions of a {words}"


def test_individuals_seen_in_training_are_mentioned(validation):
    assert "80 also had records in training" in " ".join(validation(seen=80)[0].details)


@pytest.mark.parametrize(
    ("ranks", "reliability", "converged", "headline"),
    [
        ([4, 3, 2, 1], 0.7, True, "d, c and b rank best of 4 as parents"),
        ([1, 2, 2, 2], 0.7, True, "a ranks first of 4 as parents"),
        ([1, 1, 3, 4], 0.7, True, "2 of 4 candidates tie for first place as parents"),
        ([1, 1, 1, 1], 0.0, True, "the candidates cannot be ranked as parents"),
        ([1, 2, 3, 4], 0.1, True, "a, b and c rank best of 4 as parents, but the order is very uncertain"),
        ([1, 2, 3, 4], 0.7, False, "a, b and c rank best of 4 as parents, but a fit did not converge"),
    ],
)
def test_a_ranking_owns_up_to_ties_and_doubts(story, ranks, reliability, converged, headline):
    predictions = {"id": list("abcd"), "rank": ranks, "genetic_value": ranks, "reliability": [reliability] * 4}
    assert story("fit", {}, summary=[{"converged": converged}], predictions=predictions)[0].headline == f"y: {headline}"


@pytest.mark.parametrize(
    ("rank_by", "totals", "lists"),
    [
        ("total_value", [2.0, 1.0], [("for their own performance", True)]),
        ("genetic_value", [2.0, 1.0], [("as parents", True)]),
        ("total_value", [3.0, 1.0], [("for their own performance", True), ("as parents", False)]),
        ("genetic_value", [3.0, 1.0], [("as parents", True), ("for their own performance", False)]),
    ],
)
def test_the_first_list_is_by_the_jobs_own_value_and_alone_has_its_chances(story, rank_by, totals, lists):
    estimates = {"rank": [1, 2], "lower": [0.0, 0.0], "upper": [4.0, 4.0], "reliability": [0.7, 0.7]}
    predictions = {"id": ["a", "b"], "genetic_value": [2.0, 1.0], "total_value": totals, "probability_top": [0.8, 0.2]}
    predictions |= estimates | {f"total_{name}": values for name, values in estimates.items()}
    told = story("fit", {}, summary=[{"rank_by": rank_by}], predictions=predictions)
    found = [(each.headline, "probability_top" in each.excerpt.rows) for each in told]
    assert found == [(f"y: a ranks first of 2 {purpose}", has_chances) for purpose, has_chances in lists]


@pytest.fixture
def fit(story):
    def tell(model, direction="higher", checks=()):
        terms = {"intercept": 50.0} | {f"unlinked[{name}]": value for name, value in checks}
        return story(
            "fit",
            {"model": model, "direction": {"y": direction}},
            summary=[{"converged": True, "heritability": 0.1, "heritability_se": None}],
            predictions={"id": list("abcd"), "rank": [1, 2, 3, 4], "genetic_value": [2.0, 1.0, -1.0, -2.0]}
            | {"reliability": [0.7] * 4},
            coefficients={"term": list(terms), "estimate": list(terms.values()), "se": [0.5] * len(terms)},
        )

    return tell


@pytest.mark.parametrize(
    ("direction", "checks", "headlines"),
    [
        ("higher", {"p": -1.5, "q[1]": 3.0}, ["y: no candidate is predicted to beat the best check, q[1]"]),
        ("higher", {"p": -1.5, "q": 0.0}, ["y: 2 of 4 candidates are predicted to beat the best check, q"]),
        ("lower", {"p": -1.5, "q": 3.0}, ["y: 1 of 4 candidates is predicted to beat the best check, p"]),
        ("higher", {"p": 1.0, "dropped": None}, []),
        ("higher", {}, []),
    ],
)
def test_candidates_are_set_against_the_best_check(fit, direction, checks, headlines):
    assert [finding.headline for finding in fit({"unlinked": "fixed"}, direction, checks.items())[1:]] == headlines


@pytest.mark.parametrize(
    ("model", "words"),
    [
        ({}, "allows for no site, year, block"),
        ({"factors": ["site"], "covariates": [{"column": "age", "degree": 2}]}, "allows for site and age."),
        ({"method": "iterated_bagging", "base": {"factors": [["site", "year"]]}}, "allows for site by year."),
        ({"gxe": "site"}, "allows for site and genotype by site."),
        ({"random": ["block"]}, "including that of random terms"),
    ],
)
def test_a_ranking_says_what_its_model_allows_for(fit, model, words):
    assert words in " ".join(fit(model)[0].details)


@pytest.mark.parametrize(
    ("hits", "inflation", "headline", "words"),
    [
        (0, 1.0, "no marker is significantly associated", "may still be heritable"),
        (
            1,
            1.0,
            "1 marker is significantly associated",
            "m2 on chromosome 3: each copy of G goes with a change of -0.500",
        ),
        (2, 3.0, "2 markers are significantly associated, but some may be false", "ignores kinship"),
    ],
)
@pytest.mark.parametrize("model", [{"method": "ols"}, {"method": "gblup", "relationship": "identity"}])
def test_a_scan_names_its_strongest_hit_and_its_doubts(story, model, hits, inflation, headline, words):
    summary = {"significant": hits, "inflation": inflation, "converged": True, "joint_r_squared": 0.2}
    marker = {"chromosome": "3", "effect_allele": "G", "effect": -0.5, "se": 0.1}
    (finding,) = story(
        "gwas",
        {"model": model},
        ["inflated_statistics"],
        summary=[summary | {"markers_tested": 500, "n": 100, "threshold": 1e-4}],
        associations=[
            marker | {"marker": name, "neg_log10_p": y} for name, y in (("m0", None), ("m1", 1.0), ("m2", 6.0))
        ],
    )
    assert finding.headline == f"y: {headline}"
    assert words in " ".join(finding.details)


@pytest.mark.parametrize(
    ("value", "shown"),
    [
        (0.12345, "0.123"),
        (99.97, "100"),
        (1234.56, "1,235"),
        (25291263.0, "25,291,263"),
        (2.54e-10, "2.5e-10"),
        (None, "–"),
        ("007", "007"),
    ],
)
def test_cells_are_rounded_for_reading(value, shown):
    assert cell(value) == shown


@pytest.mark.parametrize(
    ("pedigree", "purpose", "sense"), [("p", "as parents", "narrow"), (None, "for their own performance", "broad")]
)
def test_without_relationships_nothing_is_claimed_of_inheritance(story, pedigree, purpose, sense):
    predictions = {"id": ["a", "b"], "rank": [1, 2], "genetic_value": [2.0, 1.0], "reliability": [0.7, 0.7]}
    spec = {"data": {"phenotypes": "y", "pedigree": pedigree}}
    (told,) = story("fit", spec, summary=[{"markers": 0, "entry_mean_heritability": 0.5}], predictions=predictions)
    assert told.headline == f"y: a ranks first of 2 {purpose}"
    assert f"{sense}-sense heritability" in " ".join(told.details)
