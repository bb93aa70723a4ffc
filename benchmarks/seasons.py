"""A plant breeder's season: field trials, environments, clones and hybrids. Short rows are the median of five."""

from collections.abc import Iterator

from benchmarks import gaston
from benchmarks.data import Case, Setting
from benchmarks.measuring import Row, require, seconds
from benchmarks.races import timed_case


def multitrait_plots(setting: Setting) -> Iterator[Row]:
    case = setting.case("multitrait-plots")
    run, table, _ = timed_case(case)
    both = table.join(case.expected("predictions"), ["trait", "id"], suffix="_peer")
    difference = (both["genetic_value"] - both["genetic_value_peer"]).abs().to_numpy().max()
    require(difference < 0.003, f"values differ from sommer's by {difference}")
    beside = f"values within {difference:.0e} of sommer's"
    yield Row("Two traits on 828 records, with a pedigree and nests", str(run), beside)


def hybrids(setting: Setting) -> Iterator[Row]:
    ours, table, _ = timed_case(setting.case("maize-hybrids"), stored=True)
    peer, values = gaston.hybrids(setting.shared / "data/maize_hybrids")
    beside = f"gaston {seconds(peer)}, **{peer / ours.seconds:.1f}×**; {gaston.agreement(table, values, 'total_value')}"
    yield Row("Maize, 1,254 hybrids, dataset stored", str(ours), beside)


def spatial_trials(setting: Setting) -> Iterator[Row]:
    plots = [setting.shared / "data/field_trials/belamkar_augmented.csv"], {"id_column": "gen"}
    model = {"random": ["row", "col"], "spatial": {"row": "row", "column": "col"}}
    case = Case({"phenotypes": plots}, {"type": "trial", "traits": ["yield"], "by": ["loc"], "model": model})
    run, _, summary = timed_case(case, "means")
    assert len([row for row in summary if row["heritability"] is not None]) == 8
    yield Row("Eight wheat trials with spatial trends", str(run))


def factor_analytic(setting: Setting) -> Iterator[Row]:
    folder = setting.shared / "data/soynam_met"
    datasets = {
        "genotypes": ([folder / "genotypes_fam2-5.csv.gz"], {}),
        "phenotypes": ([folder / "plots_fam2-5.csv"], {"id_column": "strain"}),
    }
    model = {"factors": ["environ"], "residual_by": "environ"}
    model |= {"gxe": "environ", "gxe_covariance": "factor_analytic", "gxe_rank": 2}
    run, _, summary = timed_case(Case(datasets, {"type": "fit", "traits": ["yield"], "model": model}), runs=1)
    assert summary[0]["converged"]
    yield Row("Soybean, 18 environments, two factors and a residual for each", str(run))


def clones(setting: Setting) -> Iterator[Row]:
    folder = setting.shared / "data/potato_met"
    datasets = {"genotypes": ([folder / "geno2.csv"], {"ploidy": 4}), "phenotypes": ([folder / "pheno2.csv"], {})}
    model = {"factors": ["env"], "random": [["id", "loc"]]}
    run, _, summary = timed_case(Case(datasets, {"type": "fit", "traits": ["Yield.Mg.ha"], "model": model}))
    assert summary[0]["converged"]
    yield Row("Potato, with an effect of each clone at each site", str(run))
