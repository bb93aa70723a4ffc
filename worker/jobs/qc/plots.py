"""The plot of a `qc` job."""

from kinfold.worker.views.plots.marks import points
from kinfold.worker.views.plots.plot import Panel, Plot


def principal_components(panel: Panel) -> None:
    first, second, *_ = panel.table("explained_variance")["share"]
    points(panel, panel.rows["pc1"], panel.rows["pc2"])
    panel.axes.set(xlabel=f"PC1 ({first:.1%} of marker variance)", ylabel=f"PC2 ({second:.1%})")


PLOTS = (
    Plot(
        "pca",
        "principal_components",
        ("pc1", "pc2"),
        principal_components,
        "Each individual, placed by its markers. Clusters are families, subpopulations or genotyping batches. "
        "A point far from all others may be a wrong sample.",
    ),
)
