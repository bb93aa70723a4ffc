"""The chains of a long Bayesian fit, shared among workers. Trait after trait, they are numbered from 0."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from io import BytesIO

import numpy as np
import polars as pl
from numpy.random import Generator

from kinfold.core.base.shares import Share
from kinfold.core.fitting.settling import trainings_of
from kinfold.core.methods.bayes.chains import Chain
from kinfold.core.methods.bayes.method import BayesianRegression
from kinfold.core.methods.method import Model, TraitFit
from kinfold.worker.analysis import Context, Tables

LEAST_SHARDS = 10
"""Less work than this is left to the threads of one step, which share the markers."""


def shard_count(model: Model, context: Context) -> int:
    method = model.method
    if not isinstance(method, BayesianRegression):
        return 1
    chains = method.chains * len(model.design.study.traits)
    return context.shard_count(method.cost(model.design).each, chains, LEAST_SHARDS)


def of_share(model: Model, rng: Generator, share: Share) -> Tables:
    method = _method(model)
    study = model.design.study
    seed = method.seed_from(rng)
    traits, numbers = np.divmod(share.of(method.chains * len(study.traits)), method.chains)
    rows = []
    for trait in np.unique(traits).tolist():
        workspace = study.workspace.within(float(np.mean(traits < trait)), float(np.mean(traits <= trait)))
        design = replace(model.design, study=replace(study, workspace=workspace))
        (training,) = trainings_of(design, study.y, method.variances, only=trait)
        chains = method.run_chains(method.regression(training), seed, numbers[traits == trait].tolist())
        rows += [{"trait": trait, "chain": _as_bytes(chain)} for chain in chains]
    return {"chains": pl.DataFrame(rows)}


def combined(model: Model, rng: Generator, parts: Sequence[Tables]) -> Iterator[TraitFit]:
    method = _method(model)
    design = model.design
    seed = method.seed_from(rng)
    table = pl.concat(part["chains"] for part in parts)
    for trait, training in enumerate(trainings_of(design, design.study.y, method.variances)):
        chains = [_from_bytes(stored) for stored in table.filter(trait=trait)["chain"]]
        yield method.combine(method.regression(training), seed, chains)


def _method(model: Model) -> BayesianRegression:
    assert isinstance(model.method, BayesianRegression)
    return model.method


def _as_bytes(chain: Chain) -> bytes:
    np.savez(file := BytesIO(), **vars(chain))
    return file.getvalue()


def _from_bytes(stored: bytes) -> Chain:
    arrays = dict(np.load(BytesIO(stored)))
    return Chain(iterations=int(arrays.pop("iterations")), **arrays)
