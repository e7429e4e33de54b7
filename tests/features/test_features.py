"""Matching the sets, gaps, scaling, text, and what is kept with the run."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from sklearn.preprocessing import MinMaxScaler, StandardScaler

from knndist.config.job import Job, Search
from knndist.data.datasets import open_dataset
from knndist.data.labels.targets import Labels
from knndist.errors import InputError
from knndist.features.fitting import fit_transform
from knndist.features.learning import Learner
from tests.support.featuring import mixed, parts
from tests.support.runs import write_store

TRAIN, TEST = mixed(120, 0), mixed(40, 1)
TEXTS = "label,body\n" + "".join(
    f"spam,cheap pills now {n}a\nham,lunch at noon {n}b\nspam,cheap loans {n}c\n" for n in "xyz"
)
SCALERS = {"standard": StandardScaler, "range": MinMaxScaler}


@pytest.fixture
def store(tmp_path):
    def store(name, x, chunk_rows=1000):
        return Path(write_store(tmp_path / f"{name}.zarr", x, np.arange(len(x)) % 2, chunk_rows))

    return store


def svmlight(x):
    rows = (" ".join(f"{at}:{v}" for at, v in enumerate(row) if v) for row in x.tolist())
    return "".join(f"{number % 2} {row}\n" for number, row in enumerate(rows))


def test_plain_numbers_pass_untouched(store, tmp_path):
    train, test = (open_dataset(str(store(name, np.eye(3)))) for name in ("train", "test"))
    job = Job(train="a", out="b", search=Search(metric="euclidean"), features={"scale": "none"})
    url = tmp_path / "learned"
    transform = fit_transform(Learner(job, train, str(url)), Labels(3))
    assert transform.apply(train).rows is train.features
    assert transform.apply(test).rows is test.features
    assert not url.exists()


@pytest.mark.parametrize("scale", SCALERS)
def test_scales_come_from_the_whole_training_set(run, store, scale):
    random = np.random.default_rng(0)
    train = random.normal(size=(90, 4)) * [1, 1e-3, 1e4, 0] + np.arange(90)[:, None] // 30 * 7
    train[:, 3] = 0.1
    test = random.normal(50, 20, size=(20, 4))
    ran = run(store("train", train, 30), store("test", test, 7), f"features.scale={scale}")
    scaler = SCALERS[scale]().fit(train)
    ran.assert_nearest(cdist(scaler.transform(test), scaler.transform(train)))
    assert ran.learned("columns/mean") == pytest.approx(train.mean(axis=0))


@pytest.mark.parametrize(("offset", "unit"), [(1e12, 1), (0, 2.0**900), (0, 2.0**-900)])
def test_offsets_and_units_do_not_matter_once_scaled(run, store, offset, unit):
    x = np.random.default_rng(0).integers(0, 1000, (50, 3)).astype(float)
    ran = run(store("train", x * unit + offset), store("test", x[:9] * unit + offset),
              "features.scale=standard")  # fmt: skip
    ran.assert_nearest(cdist(x[:9] / x.std(axis=0), x / x.std(axis=0)))


@pytest.mark.parametrize("scale", SCALERS)
def test_sparse_rows_are_scaled_and_take_the_training_width(run, save, scale):
    random = np.random.default_rng(0)
    train, test = (random.normal(size=(n, 9)) * (random.random((n, 9)) < 0.4) for n in (60, 20))
    scaler = SCALERS[scale]().fit(train[:, :7])
    for width in (4, 9):
        asked = test * (np.arange(9) < width)
        files = save(svmlight(train[:, :7]), "svm"), save(svmlight(asked), "svm")
        ran = run(*files, f"features.scale={scale}")
        ran.assert_nearest(cdist(scaler.transform(asked[:, :7]), scaler.transform(train[:, :7])))
        assert ("indices from 7" in ran.lines) == (width == 9)


def test_a_million_sparse_columns_stay_sparse(run, save):
    rows = "".join(f"{n % 2} 1:{n % 7} {1_000_000 - n}:2\n" for n in range(3000))
    ran = run(
        save(rows, "svm"), save("1 1:3\n", "svm"), "features.scale=range", "search.ties=first"
    )
    assert ran.indices.tolist() == [[3, 10, 17, 24, 31]]
    assert ran.distances.tolist() == [[1] * 5]


def test_gaps_get_the_training_mean_or_a_category(run):
    test = TEST.assign(shape=TEST["shape"].mask(TEST.index % 5 == 0, "cone"))
    test.loc[3, ["mass", "shape"]] = None  # the training set has no gap in these
    ran = run(TRAIN, test, "search.metric=euclidean")
    (x, a), (z, b) = parts(test, TRAIN), parts(TRAIN, TRAIN)
    mismatches = (a.to_numpy()[:, None] != b.to_numpy()).sum(axis=2)
    ran.assert_nearest(np.sqrt(cdist(x, z) ** 2 + 2 * mismatches))
    gaps = [table.isna().sum().sum() for table in (TRAIN, test)]
    assert f"{gaps[0]} training cells and {gaps[1]} test cells filled" in ran.lines
    assert "'cone'" in ran.lines


def test_a_gap_in_sparse_rows(run, save):
    head = "@relation r\n@attribute a numeric\n@attribute b numeric\n@attribute c {x,y}\n@data\n"
    train = save(head + "{0 6, 2 y}\n{1 1}\n{0 ?, 1 2}\n", "arff")
    ran = run(train, save(head + "{0 ?}\n", "arff"), "search.k=3")
    ran.assert_nearest(cdist([[3, 0]], [[6, 0], [0, 1], [3, 2]]))


@pytest.mark.parametrize("setting", ["features.scale=range", "search.metric=optimal"])
@pytest.mark.parametrize("side", ["train", "test"])
def test_nan_in_an_array_is_no_gap(run, store, side, setting):
    sets = {name: np.arange(120.0).reshape(40, 3) for name in ("train", "test")}
    sets[side][33, 2] = np.nan
    with pytest.raises(InputError, match=rf"{side}\.zarr, row 33, column 2"):
        run(*(store(name, x, 8) for name, x in sets.items()), setting, "chunks.test=10")


@pytest.mark.parametrize("metric", ["hvdm", "hamming", "manhattan"])
def test_stores_ingested_apart_give_what_the_files_give(run, save, metric):
    whole = run(TRAIN, TEST, f"search.metric={metric}")
    other = TEST[["shape", "mass", "size", "color"]].rename(columns=str.upper).assign(note=1)
    other["SHAPE"] = other["SHAPE"].str.title()
    apart = run(save(TRAIN, apart=True), save(other, apart=True), f"search.metric={metric}")
    assert apart.bits == whole.bits == run(TRAIN, other, f"search.metric={metric}").bits
    assert "'note'" in apart.lines
    assert "error_rate" not in apart.result


def test_a_column_may_be_numbers_in_one_store_and_categories_in_the_other(run, save):
    def doors(*values):
        return pd.DataFrame({"doors": values, "label": "a"})

    settings = "search.metric=manhattan", "search.k=4", "search.ties=first"
    named, plain = doors("5more", 4, 3, 2), doors(3, 7, 2, 4)
    ran = run(save(named, apart=True), save(plain, apart=True), *settings)
    assert ran.bits == run(named, plain, *settings).bits
    assert ran.distances[:, 0].tolist() == [0, 2, 0, 0]

    declared = save(doors(4, 9), apart=True, categorical="doors")
    assert run(plain, declared, *settings).distances[:, 0].tolist() == [0, 2]
    with pytest.raises(InputError, match="column 'doors': '5more' is not a number"):
        run(plain, save(named, apart=True), *settings)
    with pytest.raises(InputError, match="cannot tell the training set's '07' from '7'"):
        run(doors("07", "7", "x", "y"), save(plain, apart=True), *settings)


def test_unlike_sets_are_refused(run, save, store):
    with pytest.raises(InputError, match="lacks the training set's column 'mass'"):
        run(TRAIN, save(TEST.drop(columns="mass"), apart=True))
    with pytest.raises(InputError, match=r"test\.zarr has 5 columns, but .*train\.zarr has 6"):
        run(store("train", np.eye(6)), store("test", np.eye(5)))
    with pytest.raises(InputError, match="holds text, but"):
        run(TEXTS, store("test", np.eye(5)), "command=search")


def test_words_are_matched_by_word_and_rows_without_any_are_counted(run, save):
    test = "label,body\nham,noon zebra lunch\nspam,quite other words\nspam,loans cheap\n"
    ran = run(TEXTS, test, "search.k=1")
    assert ran.bits == run(save(TEXTS, apart=True), save(test, apart=True), "search.k=1").bits
    assert ran.result["metric"] == "cosine"
    assert ran.distances[:, 0] == pytest.approx([1 - np.sqrt(2 / 3), 1, 0], abs=1e-7)
    assert ran.result["input"]["rows_without_features"] == {"train": 0, "test": 1}
    assert "1 test row" in ran.lines
    assert len(ran.learned("vocabulary/words")) == ran.result["input"]["encoded_columns"] == 7


def test_mail_ingested_apart_gives_what_the_files_give(run, save, tmp_path):
    random, words = np.random.default_rng(0), ["cheap", "pills", "lunch", "noon", "loans", "agenda"]
    for number in range(30):
        folder = tmp_path / ("known" if number % 3 else "asked") / ("ham", "spam")[number % 2]
        folder.mkdir(parents=True, exist_ok=True)
        subject, body = (" ".join(random.choice(words, 2)) for _ in range(2))
        (folder / f"{number}.eml").write_text(f"From: a@example.org\nSubject: {subject}\n\n{body}")
    folders = tmp_path / "known", tmp_path / "asked"
    ran = run(*folders)
    assert ran.distances.any()
    assert ran.bits == run(*(save(folder, apart=True) for folder in folders)).bits


def test_the_default_metric_with_categories(run):
    assert run(TRAIN).result["metric"] == "hvdm"
    assert run(TRAIN, None, "command=search").result["metric"] == "gower"
    assert run(TRAIN, None, "vote.task=regression", "input.label=mass").result["metric"] == "gower"


@pytest.mark.parametrize(
    ("train", "settings", "message"),
    [
        (TRAIN, "command=search search.metric=hvdm", "hvdm is learned from classes"),
        (TRAIN, "search.metric=jaccard features.scale=range", "no meaning with jaccard"),
        (TRAIN, "search.metric=cosine features.probabilities=true", "not cosine"),
        (TRAIN, "features.probabilities=true", "has categories"),
        (TEXTS, "search.metric=gower", "gower is for tables"),
        (TEXTS, "features.scale=standard", "no meaning with text"),
    ],
    ids=range(6),
)
def test_settings_that_conflict_are_refused(run, train, settings, message):
    with pytest.raises(InputError, match=message):
        run(train, None, *settings.split())


def test_limits_on_width(run, store):
    codes = pd.DataFrame({"code": [f"c{n}" for n in range(20_000)], "label": "a"})
    with pytest.raises(InputError, match=r"20,001 columns .* limit is 20,000. Column 'code'"):
        run(codes, None, "input.categorical=code", "search.metric=gower")
    with pytest.raises(InputError, match="2,049 columns to whiten, but the limit is 2,048"):
        run(store("wide", np.ones((9, 2049))), None, "search.metric=mahalanobis")


def test_a_rerun_learns_nothing_again_unless_it_is_damaged(run, save, tmp_path):
    files, learned = (save(TRAIN), save(TEST)), tmp_path / "out/knndist-work/learnt.zarr"

    def written():
        return {path: path.stat().st_mtime_ns for path in learned.rglob("*")}

    first, before = run(*files, out="out"), written()
    assert run(*files, "vote.weights=distance", out="out").result["chunks_searched"] == 0
    assert written() == before
    shutil.rmtree(learned / "columns/mean/c")
    shutil.rmtree(tmp_path / "out/neighbors.zarr")
    assert run(*files, out="out").bits == first.bits


def test_what_shaped_the_rows_is_in_the_fingerprint(run, save):
    train, test, texts = save(TRAIN), save(TEST), save(TEXTS)
    merged, gower = 'input.classes={ab=["a","b"]}', "search.metric=gower"
    for number, (sets, first, change, message) in enumerate(
        [
            ((train, test), gower, merged, None),
            ((train, test), "search.ties=first", "search.seed=1", None),
            ((train, test), "search.k=5", merged, "labeling that the metric learned from"),
            ((train, None), "search.ties=first", "search.seed=1", "seed of the folds"),
            ((train, None), "search.metric=cosine", "features.scale=range", "scale was none"),
            ((texts, None), "search.k=5", "text.min_count=4", "the vocabulary has changed"),
            ((texts, None), "search.k=5", "text.weighting=binary", "weighting was idf"),
        ]
    ):
        run(*sets, first, out=f"out{number}")
        if message is None:
            assert run(*sets, first, change, out=f"out{number}").result["chunks_searched"] == 0
        else:
            with pytest.raises(InputError, match=message):
                run(*sets, first, change, out=f"out{number}")


@pytest.mark.parametrize(
    "setting", ["features.scale=standard", "search.metric=mahalanobis", "search.metric=optimal"]
)
def test_no_chunking_changes_a_bit(run, store, monkeypatch, setting):
    monkeypatch.setattr("knndist.features.learning.BLOCK_CELLS", 100)
    monkeypatch.setattr("knndist.features.learning.SAMPLE_ROWS", 100)
    x = np.random.default_rng(0).normal(1e3, 1, (400, 5))
    whole = run(store("whole", x), None, setting)
    monkeypatch.setattr("knndist.rows.encoded._ENCODED_CELLS", 65)
    cut = run(store("cut", x, 37), None, setting, "chunks.train=150", "chunks.test=211")
    assert cut.bits == whole.bits


def test_scaled_rows_can_be_projected(run, store):
    x = np.random.default_rng(0).normal(5, 3, (80, 40))
    scaled = (x - x.min(axis=0)) / np.ptp(x, axis=0)
    ran = run(store("raw", x), None, "projection.dimensions=8", "features.scale=range")
    assert ran.bits == run(store("scaled", scaled), None, "projection.dimensions=8").bits
