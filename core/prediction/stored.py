"""Saving and opening a stored model. `formats.py` says what its files hold."""

import json
from dataclasses import replace
from pathlib import Path

from kinfold.core.base.array_files import open_json, save_tree
from kinfold.core.base.errors import InputError
from kinfold.core.data.ids import comparable
from kinfold.core.prediction import formats
from kinfold.core.prediction.predictor import Predictor
from kinfold.core.prediction.stored_model import StoredModel


def save_model(model: StoredModel, folder: Path) -> None:
    save_tree(formats.model_to_json(model), folder / "model" / "shared")
    (folder / "model" / "format.json").write_text(json.dumps({"format_version": formats.FORMAT_VERSION}))


def save_predictor(predictor: Predictor, index: int, folder: Path) -> None:
    save_tree(formats.predictor_to_json(predictor), folder / "model" / f"trait-{index:03}")


def open_model(folder: Path) -> tuple[StoredModel, list[Predictor]]:
    version = json.loads((folder / "model" / "format.json").read_text())["format_version"]
    if version > formats.FORMAT_VERSION:
        message = f"This fit was stored in format {version}, by a later release. Upgrade the workers."
        raise InputError("unknown_format_version", message)
    stored, array = open_json(folder / "model" / "shared")
    model = formats.model_from_json(formats.model_from_format_1(stored) if version == 1 else stored, array)
    predictors = []
    for trait in sorted((folder / "model").glob("trait-*")):
        stored, array = open_json(trait)
        stored = formats.predictor_from_format_1(stored, array) if version == 1 else stored
        predictors.append(formats.predictor_from_json(stored, array))
    return _with_comparable_ids(model), predictors


def _with_comparable_ids(model: StoredModel) -> StoredModel:
    unlinked = tuple(comparable(list(model.record_terms.unlinked)))
    return replace(model, ids=comparable(model.ids), record_terms=replace(model.record_terms, unlinked=unlinked))
