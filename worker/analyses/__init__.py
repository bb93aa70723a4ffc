"""The registry of job types. Dispatch, the request schema and OpenAPI all follow from it."""

from typing import Any

from kinfold.worker.analysis import Analysis

ANALYSES: dict[str, Analysis[Any]] = {}
