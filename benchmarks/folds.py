"""Ten-fold validation of models that are fitted anew to each training set. Each row is the median of three."""

from collections.abc import Iterator
from typing import Any

from benchmarks.data import Case, Setting
from benchmarks.measuring import Row, measured, middle, seconds, service

MOUSE_MODELS: dict[str, dict[str, Any]] = {
    "GBLUP": {},
    "Student-t": {"method": "t_gblup"},
    "the top 20 markers": {"fixed_markers": {"top": 20}},
    "iterated bagging": {"method": "iterated_bagging"},
    "a random cage": {"random": ["cage"]},
}


def mouse_folds(setting: Setting) -> Iterator[Row]:
    folder = setting.shared / "data/mice"
    datasets = {
        "genotypes": ([folder / f"mice.{suffix}" for suffix in ("bed", "bim", "fam")], {}),
        "phenotypes": ([folder / "phenotypes.csv"], {}),
    }
    case = Case(datasets, {"traits": ["Obesity.BMI"]})
    for name, model in MOUSE_MODELS.items():
        yield _ten_folds(f"Mice, 10 folds, {name}", case, {"factors": ["GENDER"]} | model)


def soybean_folds(setting: Setting) -> Iterator[Row]:
    folder = setting.shared / "data/soynam_met"
    datasets = {
        "genotypes": ([folder / "genotypes_fam2-5.csv.gz"], {}),
        "phenotypes": ([folder / "plots_fam2-5.csv"], {"id_column": "strain"}),
    }
    case = Case(datasets, {"traits": ["yield"]})
    yield _ten_folds("Soybean, 10 folds, G×E in 18 environments", case, {"factors": ["environ"], "gxe": "environ"})


def _ten_folds(work: str, case: Case, model: dict[str, Any]) -> Row:
    """The first job of a new service, and then one with other folds, which finds K in the cache."""
    spec = case.spec | {"type": "validate", "models": {"model": model}}
    first, second = [], []
    for _ in range(3):
        with service() as client:
            data = case.upload(client)
            for seed, runs in enumerate((first, second)):
                with measured() as run:
                    job = client.run(spec | {"data": data, "seed": seed})
                    client.table(job, "metrics")
                runs.append(run)
                assert job["summary"][0]["splits"] == 10 and job["summary"][0]["predictive_ability"] > 0
    return Row(f"{work}, datasets stored", str(middle(first)), f"with `K` cached: {seconds(middle(second).seconds)}")
