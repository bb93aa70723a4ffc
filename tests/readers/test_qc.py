import numpy as np
import pytest

from kinfold.worker.jobs.qc.run import QC
from tests.readers.formats import text

MARKERS = 600


class Herd:
    def __init__(self, ploidy=2, inbred=False):
        self.rng, self.ploidy, self.inbred = np.random.default_rng(0), ploidy, inbred
        p = self.rng.uniform(0.15, 0.85, MARKERS)
        self.calls = {f"F{i}": self.settled(self.rng.binomial(ploidy, p)) for i in range(12)}
        self.pedigree = {f"C{i}": [f"F{i % 6}", f"F{6 + i % 5}"] for i in range(30)}
        for child, parents in self.pedigree.items():
            self.calls[child] = self.settled(sum(self.gamete(self.calls[parent]) for parent in parents))

    def gamete(self, calls):
        return self.rng.hypergeometric(calls, self.ploidy - calls, self.ploidy // 2)

    def settled(self, calls):
        return 2 * self.gamete(calls) if self.inbred else calls

    def genotypes(self, upload):
        """With 0.5% of the calls wrong and 5% missing."""
        X = np.array(list(self.calls.values()))
        X = np.where(self.rng.random(X.shape) < 0.005, self.rng.integers(0, self.ploidy + 1, X.shape), X)
        cells = np.where(self.rng.random(X.shape) < 0.05, "NA", X.astype(str))
        rows = [
            ["id", *(f"m{j}" for j in range(MARKERS))],
            *([name, *row] for name, row in zip(self.calls, cells, strict=True)),
        ]
        return upload("genotypes", text(rows), ploidy=self.ploidy)

    def check(self, upload):
        pedigree = upload("pedigree", text([["id", "sire", "dam"], *([k, *v] for k, v in self.pedigree.items())]))
        return upload.job(QC, {}, genotypes=self.genotypes(upload), pedigree=pedigree)


@pytest.mark.parametrize("kind", [{}, {"inbred": True}, {"ploidy": 4}])
def test_sound_data_raises_no_alarm(upload, kind):
    herd = Herd(**kind)
    herd.pedigree["C0"][1] = "0"
    result = herd.check(upload)
    summary = result.tables["summary"].row(0, named=True)
    assert (summary["duplicates"], summary["pedigree_conflicts"], result.notices) == (0, 0, [])
    assert summary["pedigree_links_checked"] >= 58


def test_the_wrong_parent_is_blamed(upload):
    herd = Herd()
    herd.pedigree["C3"][0], herd.pedigree["C4"] = "F0", ["F11", "0"]
    assert set(herd.check(upload).tables["pedigree_conflicts"].select("id", "parent").rows()) == {
        ("C3", "F0"),
        ("C4", "F11"),
    }


@pytest.mark.parametrize("kind", [{"inbred": True}, {"ploidy": 4}])
def test_a_wrong_cross_is_found_in_inbred_lines_and_polyploids(upload, kind):
    herd = Herd(**kind)
    herd.pedigree["C3"][0] = "F0"
    assert set(herd.check(upload).tables["pedigree_conflicts"]["id"]) == {"C3"}


def test_a_sample_sent_twice_is_found(upload):
    herd = Herd()
    herd.calls["again"] = herd.calls["C7"]
    ((first, second, _, concordance),) = (
        upload.job(QC, {}, genotypes=herd.genotypes(upload)).tables["duplicates"].rows()
    )
    assert (first, second) == ("C7", "again")
    assert 0.98 < concordance <= 1


def test_principal_components_are_those_of_the_centred_dosages(upload):
    genotypes = Herd().genotypes(upload)
    tables = upload.job(QC, {}, genotypes=genotypes).tables
    X = np.array(genotypes.dosages, float)
    U, s, _ = np.linalg.svd(np.nan_to_num(X - np.nanmean(X, axis=0)), full_matrices=False)
    assert abs(np.corrcoef(tables["principal_components"]["pc1"], U[:, 0])[0, 1]) == pytest.approx(1)
    np.testing.assert_allclose(tables["explained_variance"]["share"], s[:5] ** 2 / np.sum(s**2), rtol=1e-4)


def test_overlap_with_near_matches(upload):
    phenotypes, pedigree = (
        upload("phenotypes", "id,y\nA,1\nA,2\nX33.16,3\n"),
        upload("pedigree", "id,sire,dam\nA,33-16,B\n"),
    )
    tables = upload.job(QC, {}, phenotypes=phenotypes, pedigree=pedigree).tables
    assert tables["overlap"].rows() == [("phenotypes", "pedigree", 2, 3, 1)]
    assert tables["near_matches"].rows() == [("phenotypes", "X33.16", "pedigree", "33-16")]
    assert tables["unmatched"]["id"].to_list() == ["X33.16", "33-16", "B"]


def test_transposed_genotypes_are_a_finding(upload):
    genotypes, phenotypes = upload("genotypes", ",x,y\nm1,0,1\nm2,2,0\n"), upload("phenotypes", "id,t\nx,1\ny,2\n")
    notices = {
        notice.code: notice.message for notice in upload.job(QC, {}, genotypes=genotypes, phenotypes=phenotypes).notices
    }
    assert "`orientation`" in notices["no_shared_ids"]
    assert "too_few_markers" in notices
