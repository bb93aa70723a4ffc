"""Whether the stored files of a result are whole, told without checksums: by opening each as its readers do."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import polars as pl
from polars.exceptions import PanicException

from kinfold.core.data import stored
from kinfold.core.prediction.stored import open_model
from kinfold.worker.views.tables import table_path

_DATASETS: dict[str, Callable[[Path], object]] = {
    "genotypes": stored.open_genotypes,
    "phenotypes": stored.open_phenotypes,
    "pedigree": stored.open_pedigree,
    "kinship": stored.open_kinship,
}


def faults(resource: Mapping[str, Any], folder: Path) -> Iterator[str]:
    """`resource` is its row of SQL."""
    tables = resource["result"]["tables"]
    openers: dict[str, Callable[[Path], object]] = {
        f"tables/{name}.parquet": partial(_open_table, name, cells) for name, cells in tables.items()
    }
    if resource["collection"] == "datasets":
        openers["the dataset"] = _DATASETS[resource["type"]]
    elif resource["type"] == "fit":
        openers["the model"] = partial(_open_fit, len(resource["spec"]["traits"]))
    for part, opener in openers.items():
        try:
            opener(folder)
        except (Exception, PanicException) as error:  # Each library has its own words for a broken file.
            yield f"{part} cannot be read ({' '.join(str(error).split())[:300]})"


def _open_table(name: str, cells: int, folder: Path) -> None:
    table = pl.scan_parquet(table_path(folder, name), glob=False)
    found = table.select(pl.len()).collect().item() * len(table.collect_schema())
    if found != cells:
        raise ValueError(f"it has {found:,} cells, and should have {cells:,}")


def _open_fit(traits: int, folder: Path) -> None:
    _, predictors = open_model(folder)
    if len(predictors) < traits:
        raise ValueError(f"it has {len(predictors)} of its {traits} traits")
