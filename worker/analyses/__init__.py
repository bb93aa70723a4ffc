"""The registry of job types. Dispatch, the request schema and OpenAPI all follow from it."""

from typing import Any

from kinfold.worker.analyses.bootstrap import BOOTSTRAP
from kinfold.worker.analyses.fit import FIT
from kinfold.worker.analyses.gwas import GWAS
from kinfold.worker.analyses.learning_curve import LEARNING_CURVE
from kinfold.worker.analyses.predict import PREDICT
from kinfold.worker.analyses.qc import QC
from kinfold.worker.analyses.simulate import SIMULATE
from kinfold.worker.analyses.validate import VALIDATE
from kinfold.worker.analysis import Analysis

ANALYSES: dict[str, Analysis[Any]] = {
    "gwas": GWAS,
    "fit": FIT,
    "predict": PREDICT,
    "validate": VALIDATE,
    "bootstrap": BOOTSTRAP,
    "learning_curve": LEARNING_CURVE,
    "simulate": SIMULATE,
    "qc": QC,
}
