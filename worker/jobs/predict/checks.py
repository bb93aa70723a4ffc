"""What can be said of a stored fit's candidates before any file is opened, for `predict` and `crosses`."""

from kinfold.core.base.errors import InputError, unknown_name
from kinfold.core.prediction.candidates import CELLS_AT_ONCE, FEWEST_AT_ONCE
from kinfold.worker.analysis import Cost, Inputs
from kinfold.worker.jobs.fit.spec import FitSpec, check_index
from kinfold.worker.jobs.predict.spec import CandidatesSpec
from kinfold.worker.specs.data import Data
from kinfold.worker.studies.costs import BASELINE, imputation_cost


def check_candidates(spec: CandidatesSpec, fit: FitSpec, inputs: Inputs) -> None:
    _check_data(spec.data, fit, inputs)
    if spec.flip and not spec.data.genotypes:
        raise InputError("unused_data", "`flip` recodes genotypes, and this fit reads none. Leave it out.")
    if strangers := [trait for trait in spec.direction if trait not in fit.traits]:
        raise unknown_name("trait", strangers[0], fit.traits)
    check_index(spec.index, fit)


def _check_data(data: Data, fit: FitSpec, inputs: Inputs) -> None:
    related = set(fit.data.given) - {"phenotypes", "covariates"}
    # A model of hybrids keeps the genotypes of its lines, and a single step its pedigree.
    needed = related - {"genotypes"} if fit.model.terms.parents else set(related)
    if fit.model.terms.relationship == "single_step":
        needed = set() if data.pedigree or data.phenotypes else {"genotypes"}
    if data.covariates:
        needed.add("phenotypes")
    if lacking := sorted(needed - set(data.given)):
        raise missing_data(lacking[0])
    if unused := sorted(set(data.given) - related - {"phenotypes", "covariates"}):
        raise InputError("unused_data", f"This fit would ignore `data.{unused[0]}`. Leave it out.")
    if fit.data.genotypes and data.genotypes:
        ours = inputs[fit.data.genotypes].summary["ploidy"]
        theirs = inputs[data.genotypes].summary["ploidy"]
        if ours != theirs:
            raise InputError(
                "different_ploidy",
                f"The model was fitted to dosages from 0 to {ours}, and the new genotypes were read as 0 to {theirs}. "
                "Send them in the same coding. If they are, upload them with the same `ploidy` option, or in a call "
                "to `score` set `trust_markers`.",
            )


def missing_data(kind: str) -> InputError:
    return InputError("missing_data", f"This fit needs `data.{kind}` for the candidates.")


def scoring_cost(spec: CandidatesSpec, fit: FitSpec, inputs: Inputs) -> Cost:
    new = [inputs[dataset].summary for dataset in spec.data.given.values()]
    traits = len(fit.traits)

    def largest(size: str) -> int:
        return max((each[size] or 0 for each in new), default=0)

    count = largest("individuals")
    records = largest("records")
    training = max(row["individuals"] for row in inputs[spec.fit].summary)
    if fit.model.terms.uses_pedigree:
        # A pedigree is passed over a few times, and only the genotyped are related one to one.
        training = min(training, 1000 + bool(spec.data.genotypes) * 10_000)
    markers = max(largest("markers"), inputs[spec.fit].summary[0]["markers"])
    imputing = _imputation_cost(spec, fit, inputs)
    return Cost(
        memory=2 * BASELINE + 300 * (count + records) * traits + 1500 * markers + imputing.memory,
        operations=2.0 * count * training * (markers + training * traits) + imputing.operations,
        rows=(count + records) * traits,
        advice="Score the candidates in several smaller batches.",
    )


def _imputation_cost(spec: CandidatesSpec, fit: FitSpec, inputs: Inputs) -> Cost:
    """Candidates are imputed in parts, on the markers of the fit."""
    if not (fit.data.genotypes and spec.data.genotypes):
        return Cost()
    old = inputs[fit.data.genotypes].summary
    new = inputs[spec.data.genotypes].summary
    at_once = min(new["individuals"], max(FEWEST_AT_ONCE, CELLS_AT_ONCE // old["markers"]))
    share = min(new["markers"] / old["markers"], 1)
    aligned = {"individuals": at_once, "markers": old["markers"], "call_rate": new["call_rate"] * share}
    return imputation_cost(aligned, old["individuals"] if share < 1 else 0, spec.markers.imputation)
