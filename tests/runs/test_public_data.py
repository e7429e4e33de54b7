"""Public data sets from their files as they are, each against an independent computation."""

import tarfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import load_svmlight_files
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.metrics.pairwise import cosine_distances, euclidean_distances
from sklearn.preprocessing import StandardScaler

from knndist.data.datasets import open_dataset
from tests.support.featuring import Ran, gower, hvdm
from tests.support.runs import neighbors

CHECKED = 300
"""Of a large test set, the rows whose neighbors are worked out again."""


def table(path, label, **options):
    read = pd.read_csv(path, header=None, skipinitialspace=True, na_values="?", **options)
    return read.rename(columns={label: "label"}).rename(columns=str)


def without_own_row(distances):
    np.fill_diagonal(distances, np.inf)
    return distances


def word_distances(ran):
    """By scikit-learn, from the counts that the run read."""
    stores = sorted(Path(ran.result.out, "knndist-work").glob("t*.zarr"))
    test, train = (open_dataset(str(store)) for store in (stores[0], stores[-1]))
    held = train.features.read() > 0
    kept = np.flatnonzero(held.sum(axis=0) >= 3)
    asked = pd.DataFrame(test.features[:CHECKED].read().toarray() > 0, columns=test.schema.names)
    asked = asked.reindex(columns=np.array(train.schema.names)[kept], fill_value=False)
    weights = TfidfTransformer().fit(held[:, kept])
    return cosine_distances(weights.transform(asked.to_numpy()), weights.transform(held[:, kept]))


def test_adult(cli, tmp_path, public_data):
    files = [public_data / "adult" / name for name in ("adult.data.gz", "adult.test.gz")]
    classes = 'input.classes={low=["<=50K","<=50K."],high=[">50K",">50K."]}'
    options = "--label", "last", "-k", "15", "--set", classes, "--json"
    result = cli("classify", *files, "--out", tmp_path / "run", *options).json
    assert (result["metric"], result["rows"]) == ("hvdm", 16_281)
    assert result["error_rate"] <= 0.16
    train, test = table(files[0], 14), table(files[1], 14, skiprows=1, nrows=CHECKED)
    ran = Ran(result, *neighbors(tmp_path / "run"))
    ran.assert_nearest(cdist(hvdm(test, train), hvdm(train, train)))


def test_mushroom(run, public_data):
    path = public_data / "mushroom" / "agaricus-lepiota.data"
    rows, ran = table(path, 0), run(path, None, "input.label=first", "search.metric=gower")
    ran.assert_nearest(without_own_row(gower(rows[:CHECKED], rows)))
    assert ran.result["error_rate"] == 0


@pytest.mark.parametrize(
    ("metric", "least", "most"), [("hamming", 1, 5), ("hvdm", 0.5, 3), ("optimal", 4, 11)]
)
def test_mushroom_from_500_rows(run, public_data, metric, least, most):
    rows = table(public_data / "mushroom" / "agaricus-lepiota.data", 0).add_prefix("x_")
    rows = rows.rename(columns={"x_label": "label"}).sample(3500, random_state=0)
    ran = run(rows[:500], rows[500:], f"search.metric={metric}", "search.k=15")
    assert least < 100 * ran.result["error_rate"] < most


def test_pendigits(run, public_data):
    files = [public_data / "pendigits" / f"pendigits.{end}" for end in ("tra", "tes")]
    train, test = (np.loadtxt(path, delimiter=",")[:, :-1] for path in files)
    settings = "input.label=last", "search.k=1", "search.ties=first"
    assert run(*files, *settings).result["error_rate"] * len(test) == pytest.approx(79)
    inverse = np.linalg.inv(np.cov(train.T))
    ran = run(*files, *settings, "search.metric=mahalanobis")
    ran.assert_nearest(cdist(test[:CHECKED], train, "mahalanobis", VI=inverse))


def test_svmlight(run, public_data):
    files = [public_data / "libsvm" / f"agaricus.txt.{end}" for end in ("train", "test")]
    train, _, test, _ = load_svmlight_files(files)
    run(*files).assert_nearest(euclidean_distances(test, train))

    heart = public_data / "libsvm" / "heart_scale"
    rows = StandardScaler().fit_transform(load_svmlight_files([heart])[0].toarray())
    run(heart, None, "features.scale=standard").assert_nearest(without_own_row(cdist(rows, rows)))


def test_the_course_vectors_under_jaccard(run, public_data):
    files = [public_data / "inf442" / f"mail_{name}.csv.gz" for name in ("train", "test")]
    ran = run(
        *files, "input.label=first", "search.metric=jaccard", "search.k=3", "search.ties=first"
    )
    assert [ran.result[count] for count in ("tp", "fn", "fp", "tn")] == [297, 11, 14, 678]


def test_sms_spam(run, public_data):
    ran = run(public_data / "sms_spam" / "SMSSpamCollection", None, "input.label=first")
    ran.assert_nearest(without_own_row(word_distances(ran)), atol=1e-6)
    assert ran.result["rows"] == 5574
    assert ran.result["error_rate"] < 0.04


def test_newsgroups(run, public_data):
    archive = public_data / "newsgroups20" / "20news-bydate.tar.xz"
    ran = run(archive / "20news-bydate-train", archive / "20news-bydate-test")
    ran.assert_nearest(word_distances(ran), atol=1e-6)
    assert ran.result["rows"] == 7532
    assert ran.result["error_rate"] < 0.35


def test_spamassassin_with_every_fifth_mail_held_out(run, tmp_path, public_data):
    with tarfile.open(public_data / "spamassassin" / "spamassassin.tar.xz") as archive:
        mails = {file.name: archive.extractfile(file).read() for file in archive if file.isfile()}
    assert len(mails) == 6046
    for number, name in enumerate(sorted(mails), 1):
        label = "spam" if "spam" in Path(name).parent.name else "ham"
        folder = tmp_path / ("known" if number % 5 else "asked") / label
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number:05}").write_bytes(mails[name])
    ran = run(tmp_path / "known", tmp_path / "asked")
    ran.assert_nearest(word_distances(ran), atol=1e-6)
    assert ran.result["f_score"] >= 0.975
