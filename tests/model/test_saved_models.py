"""Fit and then predict gives the bits of classify, and a saved model stands by itself."""

import gc
import io
import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import zarr
from click.testing import CliRunner
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st

import knndist
from knndist.cli import main
from knndist.cluster.observer import before_stage
from knndist.cluster.runner import Runner
from knndist.config.job import Job
from knndist.data.formats.batch import Request
from knndist.data.in_memory import read_in_memory
from knndist.model.loading import load_model
from knndist.model.predictor import Predictor
from knndist.model.settings import with_prediction_settings
from knndist.runs.fit import fit_job
from knndist.voting.table import write_csv
from tests.support.featuring import mixed
from tests.support.runs import bits, write_store


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def fit(train, out="model", *keys, overwrite=False):
    with closing(Runner()) as runner:
        job = Job.from_overrides(keys, {"train": train, "out": out})
        return fit_job(job, runner, overwrite=overwrite)


def job_for(model, new, out="run", *keys):
    return Job.from_overrides(keys, {"train": model, "model": model, "test": new, "out": out})


def printed(model, new, *keys):
    """Return what `knndist predict` prints."""
    job = job_for(model, new, "-", *keys)
    return table_of(with_prediction_settings(load_model(model, job.moved_store), job), new)


def table_of(model, new, **options):
    text = io.BytesIO()
    rows = read_in_memory(Request(new, model.job, model.train.schema))
    write_csv(text, Predictor(model, **options).predict(rows)[1])
    return text.getvalue().decode()


def write_set(kind, path, rows, seed):
    """Write a set of this kind. Only test sets, which have odd seeds, have a fourth class."""
    random, table = np.random.default_rng(seed), mixed(rows, seed)
    if seed % 2:
        table.loc[0, "label"] = "aa"
    numbers = random.integers(0, 3, (rows, 6)) + (table["label"] == "a").to_numpy()[:, None]
    if kind == "zarr":
        return write_store(Path(f"{path}.zarr"), numbers.astype("f4"), numbers[:, 0] % 3, 16)
    if kind == "svmlight":
        cells = (" ".join(f"{at}:{v}" for at, v in enumerate(row) if v) for row in numbers)
        lines = (f"{row[0] % 3} {text}\n" for row, text in zip(numbers, cells, strict=True))
        Path(f"{path}.svm").write_text("".join(lines))
        return f"{path}.svm"
    if kind == "numbers":
        table = pd.DataFrame(numbers * 1.5, columns=list("uvwxyz")).assign(label=table["label"])
        if seed % 2:
            table.loc[1, "u"] = np.nan
    if kind == "text":
        words = np.array(["apple", "bread", "cheese", "dates", "eggs", "figs", "grapes", "honey"])
        texts = [" ".join(words[row + np.arange(6) % 5]) for row in numbers]
        table = pd.DataFrame({"body": ["zzz", *texts[1:]], "label": table["label"]})
    table.assign(id=[f"row{at}" for at in range(rows)]).to_csv(f"{path}.csv", index=False)
    return f"{path}.csv"


PLAIN = ["euclidean", "cosine", "manhattan", "chebyshev", "hamming", "jaccard", "inner_product"]
LEARNED = ["gower", "hvdm", "optimal", "mahalanobis"]
FEATURES = {
    "mixed": [[], *([f"search.metric={name}"] for name in [*LEARNED, "hamming", "euclidean"])],
    "numbers": [
        [],
        ["features.scale=range"],
        ["search.metric=correlation"],
        ["search.ties=random"],
    ],
    "zarr": [["projection.dimensions=3"], *([f"search.metric={name}"] for name in PLAIN + LEARNED)],
    "svmlight": [[], ["features.scale=standard"], ["search.metric=minkowski", "search.p=3"]],
    "text": [["input.text=body"], ["input.text=body", "projection.dimensions=4"]],
}
VOTES = [
    [],
    ["search.k=auto"],
    ["vote.weights=softmax", "vote.class_weight=balanced", "vote.abstain_below=0.5"],
    ["vote.positive=FIRST", "vote.threshold=f_score", "search.k=auto"],
    ["vote.positive=FIRST", "vote.threshold={max_false_alarm=0.1}"],
]
CASES = [(kind, keys) for kind, choices in FEATURES.items() for keys in choices]


@settings(max_examples=8, phases=[Phase.explicit, Phase.generate])
@given(case=st.sampled_from(CASES), vote=st.sampled_from(VOTES), seed=st.integers(0, 99))
@example(("mixed", []), VOTES[3], 0)
@example(("numbers", ["features.scale=none"]), VOTES[0], 0)
@example(("zarr", ["projection.dimensions=3"]), ["vote.task=regression", "search.k=auto"], 0)
@example(("text", ["input.text=body"]), VOTES[4], 0)
@example(("mixed", ["search.exclude=shape"]), VOTES[1], 0)
def test_fit_and_then_predict_give_the_bits_of_classify(tmp_path_factory, case, vote, seed):
    (kind, keys), folder = case, tmp_path_factory.mktemp("case")
    first = "0" if kind in ("zarr", "svmlight") else "a"
    keys = [*keys, *(key.replace("FIRST", first) for key in vote)]
    train = str(write_set(kind, folder / "train", 60, 2 * seed))
    test = str(write_set(kind, folder / "test", 25, 2 * seed + 1))
    whole, model, run = (str(folder / name) for name in ("whole", "model", "run"))
    expected = knndist.run(Job.from_overrides(keys, {"train": train, "test": test, "out": whole}))
    fit(train, model, *keys)
    result = knndist.run(job_for(model, test, run))

    assert bits(run) == bits(whole)
    for key in expected.keys() - {"timings"}:
        assert result[key] == expected[key], key
    table = Path(whole, "predictions.csv").read_text()
    assert printed(model, test) == printed(whole, test) == table
    assert table_of(load_model(model), test, is_reused=True) == table


@pytest.mark.parametrize(
    ("kind", "key"), [("mixed", "search.k=auto"), ("zarr", "features.scale=range")]
)
def test_a_moved_model_needs_no_training_files(kind, key):
    Path("data").mkdir()
    train, test = str(write_set(kind, "data/train", 60, 0)), str(write_set(kind, "test", 9, 1))
    fit(train, "model", key, *(["input.label=label"] if kind == "mixed" else []))
    expected = printed("model", test)
    shutil.rmtree("data")
    shutil.copytree("model", "moved", ignore=shutil.ignore_patterns("knndist-work"))
    shutil.rmtree("model")
    assert printed("moved", test) == expected
    knndist.run(job_for("moved", test))
    assert Path("run/predictions.csv").read_text() == expected
    assert knndist.run("run/job.toml")["chunks_searched"] == 0


def test_a_store_that_needs_no_preparation_is_referred_to_and_checked():
    train, test = str(write_set("zarr", "train", 60, 0)), str(write_set("zarr", "test", 9, 1))
    fit(train)
    expected = printed("model", test)
    assert not list(Path("model").rglob("X"))
    Path(train).rename("elsewhere.zarr")
    with pytest.raises(knndist.InputError, match=r"train\.zarr, which is not there.*--train"):
        printed("model", test)
    assert printed("model", test, "train=elsewhere.zarr") == expected
    zarr.open_array("elsewhere.zarr/X", mode="r+")[3, 3] = 99
    with pytest.raises(knndist.InputError, match="has changed since model was fitted"):
        printed("model", test, "train=elsewhere.zarr")


def test_damage_to_any_file_of_a_model_is_refused():
    train, test = write_set("mixed", "train", 40, 0), write_set("mixed", "test", 9, 1)
    fit(train)
    expected = printed("model", test)
    for file in [path for path in Path("model/versions").rglob("*") if path.is_file()]:
        content = file.read_bytes()
        file.write_bytes(content[:20] + bytes([content[20] ^ 1]) + content[21:])
        try:
            assert printed("model", test) == expected  # A prediction does not read every chunk.
            assert file.parent.name == "c" or file.parent.parent.name == "c"
        except knndist.InputError as error:
            assert "damaged" in str(error)  # noqa: PT017
        file.write_bytes(content)
    Path("model/model.json").write_text(json.dumps({"format": 2}))
    with pytest.raises(knndist.InputError, match="later knndist"):
        printed("model", test)


def test_a_model_in_use_outlives_refits_and_a_failed_fit_changes_nothing():
    test = write_set("mixed", "test", 9, 1)
    fit(write_set("mixed", "train", 40, 0))
    in_use, expected = load_model("model"), printed("model", test)
    with pytest.raises(knndist.InputError, match="holds another model: the training set"):
        fit(write_set("mixed", "train", 40, 2))
    with before_stage("save", lambda: 1 / 0), pytest.raises(ZeroDivisionError):
        fit("train.csv", overwrite=True)
    assert printed("model", test) == expected
    for _ in range(3):
        fit("train.csv", overwrite=True)
    assert table_of(in_use, test) == expected != printed("model", test)
    del in_use
    gc.collect()  # A version stays locked until its model is collected.
    fit("train.csv")
    assert len(list(Path("model/versions").iterdir())) == 2


def test_a_prediction_may_change_the_vote_but_not_what_was_learned():
    train, test = write_set("mixed", "train", 60, 0), write_set("mixed", "test", 20, 1)
    fit(train, "model", "vote.positive=a", "search.k=auto")
    keys = "search.k=3", "vote.threshold=0.9"
    knndist.run(
        Job.from_overrides(["vote.positive=a", *keys], {"train": train, "test": test, "out": "run"})
    )
    assert printed("model", test, *keys) == Path("run/predictions.csv").read_text()
    with pytest.raises(knndist.InputError, match=r"search\.metric was fixed"):
        printed("model", test, "search.metric=gower")
    with pytest.raises(knndist.InputError, match="holds a model, and not a run"):
        knndist.Result.load("model")
    refused = CliRunner().invoke(main, ["predict", "model", test, "--out", "new.csv"])
    assert (refused.exit_code, "names a folder" in refused.stderr) == (2, True)
    with pytest.raises(knndist.InputError, match="holds a run"):
        fit(train, "run")
    with pytest.raises(knndist.InputError, match="lies within the model"):
        knndist.run(job_for("run", test, "run"))
