"""Plots of predictions that were checked against records: by validation, or by the bootstrap."""

from functools import partial

import numpy as np
from scipy.special import ndtri

from kinfold.worker.views.plots.marks import (
    BLUE,
    SKY,
    VERMILION,
    diagonal,
    guide,
    intervals,
    legend,
    name_rows,
    points,
    series,
)
from kinfold.worker.views.plots.plot import Panel, Plot


def metric_by_model(title: str, panel: Panel) -> None:
    rows = panel.rows
    intervals(panel, rows["model"], rows["estimate"], rows["lower"], rows["upper"])
    guide(panel, x=0)
    panel.axes.set_xlabel(title)


def ability_by_parents(panel: Panel) -> None:
    rows = panel.rows
    intervals(panel, rows["tested_parents"], rows["estimate"], rows["lower"], rows["upper"])
    guide(panel, x=0)
    panel.axes.set(xlabel="Predictive ability, with its 95% interval", ylabel="Parents tested")


def regression(xlabel: str, ylabel: str, panel: Panel) -> None:
    """Of the first column that the plot needs on the second."""
    observed, predicted = (column.to_numpy() for column in panel.rows)
    points(panel, predicted, observed)
    lines = [(diagonal(panel), "unbiased")]
    if np.ptp(predicted) > 1e-9 * np.ptp(observed):
        β = np.cov(predicted, observed)[0, 1] / predicted.var(ddof=1)
        lines.append((panel.axes.axline((predicted.mean(), observed.mean()), slope=β, color=VERMILION), "regression"))
    legend(panel, lines)
    panel.axes.set(xlabel=xlabel, ylabel=ylabel)


def error_distribution(panel: Panel) -> None:
    models = panel.rows.partition_by("model", as_dict=True)
    panel.axes.boxplot(
        [rows["test_mse"].to_numpy() for rows in models.values()],
        positions=range(len(models)),
        orientation="horizontal",
        whis=(0, 100),
        widths=0.45,
        patch_artist=True,
        boxprops={"facecolor": SKY, "edgecolor": BLUE},
        medianprops={"color": "black"},
    )
    name_rows(panel, [model for (model,) in models])
    panel.axes.set_xlabel("Mean squared error of a test set")


def training_test(panel: Panel) -> None:
    models = panel.rows.partition_by("model", as_dict=True)
    marks = [
        (points(panel, rows["train_mse"], rows["test_mse"], **series(index)), model)
        for index, ((model,), rows) in enumerate(models.items())
    ]
    panel.axes.update_datalim([(error, error) for error in panel.rows["train_mse"]])  # Keeps the line in view.
    panel.axes.autoscale_view()
    diagonal(panel)
    legend(panel, marks)
    panel.axes.set(xlabel="Mean squared error in training", ylabel="Mean squared error in testing")


def alpha_beta(panel: Panel) -> None:
    marks = []
    for index, ((model,), rows) in enumerate(panel.table("metrics").partition_by("model", as_dict=True).items()):
        α, β = rows.filter(metric="alpha"), rows.filter(metric="beta")
        if β["estimate"].count():
            style = series(index)
            panel.axes.hlines(β["estimate"], α["lower"].to_numpy(), α["upper"].to_numpy(), color=style["color"])
            panel.axes.vlines(α["estimate"], β["lower"].to_numpy(), β["upper"].to_numpy(), color=style["color"])
            marks.append((points(panel, α["estimate"], β["estimate"], markersize=7, alpha=1, **style), model))
    guide(panel, x=0, y=1)
    legend(panel, marks)
    panel.axes.set(xlabel="Intercept α", ylabel="Slope β")


def error_qq(panel: Panel) -> None:
    errors = panel.rows["error"].sort().to_numpy()
    points(panel, errors.mean() + errors.std() * ndtri((np.arange(len(errors)) + 0.5) / len(errors)), errors)
    diagonal(panel)
    panel.axes.set(xlabel="Expected error, if normal", ylabel="Observed − predicted")


OF_PREDICTIONS = (
    Plot(
        "predictive_ability",
        "metrics",
        ("estimate",),
        partial(metric_by_model, "Predictive ability, with its 95% interval"),
        "How well each model ranks individuals whose test records it has not seen: 0 is no better than chance. "
        "With test sets of under five individuals it comes out too low.",
        uses=("model", "lower", "upper"),
        where={"metric": "predictive_ability"},
        shape="low",
    ),
    Plot(
        "within_family_ability",
        "metrics",
        ("estimate",),
        partial(metric_by_model, "Ability within families, with its 95% interval"),
        "How well each model ranks the sibs of one family, to which differences between families add nothing.",
        uses=("model", "lower", "upper"),
        where={"metric": "within_family_ability"},
        shape="low",
    ),
    Plot(
        "skill",
        "metrics",
        ("estimate",),
        partial(metric_by_model, "Skill, with its 95% interval"),
        "The share of squared error that each model removes, beyond what its fixed effects do alone.",
        uses=("model", "lower", "upper"),
        where={"metric": "skill"},
        shape="low",
    ),
    Plot(
        "observed_predicted",
        "predictions",
        ("observed", "predicted"),
        partial(regression, "Predicted", "Observed"),
        "Records against their predictions. A regression flatter than the dashed line means inflated predictions. "
        "Differences between sites or sexes stretch the cloud and make any model look good here.",
        where={"scored": True},
        by=("trait", "model"),
    ),
    Plot(
        "alpha_beta",
        "metrics",
        ("estimate",),
        alpha_beta,
        "Observed regressed on predicted, with 95% intervals. An unbiased model sits where the dashed lines cross.",
        where={"metric": "beta"},
    ),
    Plot(
        "error_qq",
        "predictions",
        ("error",),
        error_qq,
        "Errors against a normal distribution. Ends that bend away from the line mean outliers or heavy tails.",
        where={"scored": True},
        by=("trait", "model"),
    ),
)
PLOTS = (
    *OF_PREDICTIONS,
    Plot(
        "revisions",
        "predictions",
        ("value_after", "value_before"),
        partial(regression, "Breeding value before its season", "Breeding value after it"),
        "How the values of young individuals were revised once their records came in. A regression flatter than the "
        "dashed line means that they were inflated. Genetic progress over the seasons stretches the cloud.",
        where={"scored": True},
        by=("trait", "model"),
    ),
    Plot(
        "tested_parents",
        "by_tested_parents",
        ("estimate",),
        ability_by_parents,
        "How well hybrids are ranked when two of their parents, one or none have other hybrids in training.",
        uses=("tested_parents", "lower", "upper"),
        where={"metric": "predictive_ability"},
        by=("trait", "model"),
        shape="low",
    ),
    Plot(
        "error_distribution",
        "splits",
        ("test_mse",),
        error_distribution,
        "How the error varies from split to split: the median, the middle half and the extremes.",
        uses=("model",),
    ),
    Plot(
        "training_test",
        "splits",
        ("train_mse", "test_mse"),
        training_test,
        "A point for each split. The further above the dashed line, the more the model flatters itself in training.",
        uses=("model",),
    ),
)
