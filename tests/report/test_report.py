import json
import shutil
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import zarr

import knndist
from knndist.analysis.compare.command import compare_models
from knndist.analysis.diagnose.command import diagnose_data
from knndist.cluster.runner import Runner
from knndist.errors import InputError
from knndist.evaluation.region_sample import RegionSample
from knndist.report.command import write_report
from knndist.report.regions import regions_of
from knndist.storage.run_folder import RunFolder
from tests.support.reporting import Page, disc, job_on, reported
from tests.support.runs import write_store


def study(function, job):
    with closing(Runner()) as runner:
        return function(job, runner)


def test_two_classes_show_their_rates_and_the_planted_wrong_labels(tmp_path):
    def line(name, wrong):
        a = np.r_[np.linspace(0, 1, 40), np.linspace(5, 6, 40)]
        labels = np.repeat(["ham", "spam"], 40)
        labels[wrong] = "spam"
        return {"id": [f"{name}-{row}" for row in range(80)], "a": a, "label": labels}

    page = reported(job_on(tmp_path, line("old", 7), line("new", 30)))
    assert list(page.sections) == ["top", "confusion", "k", "threshold", "cases", "labels", "job"]
    assert "finds 40 of the 41 rows labeled “spam”, with 0 false alarms" in page.text
    assert "Detection rate 97.56 %" in page.text
    assert "Row 30 new-30 Labeled spam, predicted ham" in page.sections["cases"]
    assert "30 old-30 ham 0" in page.sections["cases"]
    assert "30 new-30 spam ham 5 of 5" in page.sections["labels"]
    assert "7 old-7 spam ham 7 new-7" in page.sections["labels"]


def test_a_thousand_classes_show_the_pair_that_is_confused(tmp_path):
    labels = np.tile(np.arange(1000), 4)
    a = np.where(labels == 900, 17, labels) + np.random.default_rng(0).normal(0, 0.01, 4000)
    page = reported(job_on(tmp_path, {"a": a, "label": [f"c{n}" for n in labels]}, search={"k": 3}))
    pairs = page.sections["confusion"].partition("The most confused pairs")[2]
    assert {"c17", "c900"} <= set(pairs.partition("The hardest")[0].split())
    assert "All mistakes, in blocks of 20 × 20 classes" in pairs
    assert len(page.html) < 100_000


NUMBERS = disc(60) | {"label": np.linspace(0, 1, 60) ** 2}
TEN = disc(60) | {"label": np.arange(60) % 10}
UNLABELED = {name: column for name, column in disc(20, seed=1).items() if name != "label"}
REGRESSION = {"vote": {"task": "regression"}}
KINDS = {
    "ten classes": (TEN, None, {}, "confusion k cases labels", "Top-5 accuracy"),
    "one class": (disc(20, names=("a", "a")), None, {}, "confusion k labels", "100.00 %"),
    "one neighbor": (TEN, None, {"search": {"k": 1}}, "confusion k cases labels", "Too few"),
    "regression": (NUMBERS, None, REGRESSION, "fit k cases", "Largest errors"),
    "unlabeled regression": (NUMBERS, UNLABELED, REGRESSION, "cases", "Least supported"),
    "unlabeled": (TEN, UNLABELED, {"search": {"k": "auto"}}, "predictions k cases", "no labels"),
    "abstaining": (
        TEN, None, {"vote": {"abstain_below": 0.4}}, "confusion k cases labels", "it answers, k"
    ),
    "always abstaining": (TEN, None, {"vote": {"abstain_beyond": 0}}, "", "on every row"),
    "search": (TEN, None, {"command": "search"}, "distances pairs", "its 5 nearest neighbors"),
    "radius search": (
        TEN, None, {"command": "search", "search": {"radius": 1}}, "pairs", "within the radius"
    ),
    "radius vote": (
        disc(60), None, {"search": {"radius": 1}}, "confusion threshold cases labels", "radius 1"
    ),
    "projection": (
        TEN, None, {"projection": {"dimensions": 2}}, "confusion k cases labels", "from 3 to 2"
    ),
}  # fmt: skip


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_run_has_its_sections(tmp_path, kind):
    train, test, settings, sections, phrase = KINDS[kind]
    page = reported(job_on(tmp_path, train, test, **settings))
    page.sections.pop("copies", None)  # So few random rows can have a near-copy by chance.
    assert list(page.sections) == ["top", *sections.split(), "job"]
    assert phrase in page.text
    assert not {"nan", "None"} & set(page.text.split())


def test_the_page_does_not_grow_with_the_rows_and_needs_none_of_them(tmp_path):
    sizes = []
    for rows in (2000, 50_000):
        (folder := tmp_path / str(rows)).mkdir()
        train, test = (
            write_store(
                folder / name,
                np.stack(list(table.values())[:3], 1),
                table["label"] == "in",
                1 << 16,
            )
            for name, table in (("a.zarr", disc(200)), ("b.zarr", disc(rows, seed=1)))
        )
        knndist.run(knndist.Job(train=train, test=test, out=folder / "run"))
        for store in list(folder.rglob("*.zarr")):
            shutil.rmtree(store)
        sizes.append(len(Page(folder / "run").html))
    assert sizes[1] < 1.05 * sizes[0]


def test_the_regions_are_where_the_classes_are(tmp_path):
    """From a file that is sorted by class, and too long to be read whole."""
    table = disc(40_000)
    order = np.argsort(table["label"])
    x, y = np.stack([table[name] for name in "cab"], 1)[order], (table["label"] == "in")[order]
    train, test = (
        write_store(tmp_path / "a.zarr", x, y, 8192),
        write_store(tmp_path / "b.zarr", x[:9]),
    )
    knndist.run(knndist.Job(train=train, test=test, out=tmp_path / "run"))
    folder = RunFolder(str(tmp_path / "run"))
    sample = RegionSample(**json.loads(Path(folder.work, "sample.json").read_text()))
    regions = regions_of(sample, sample.dataset(folder), [1, 2], k=5)
    assert np.array_equal(regions.points, x[sample.rows, 1:])
    assert np.array_equal(regions.labels, y[sample.rows])
    inside = np.hypot(*np.meshgrid(*regions.axes)) < 1
    for name in ("knn", "squares", "quadratic", "kernel"):
        claimed = regions.scores[name].argmax(axis=-1) == 1
        assert (claimed & inside).sum() / (claimed | inside).sum() > 0.8


def test_two_features_bring_regions_until_their_store_moves(tmp_path):
    table = disc(40)
    store = write_store(tmp_path / "a.zarr", np.stack([table["a"], table["b"]], 1), table["c"])
    job = knndist.Job(train=store, out=tmp_path / "run", **REGRESSION)
    assert "refitted on column 1 and column 2 alone" in reported(job).sections["regions"]
    shutil.move(store, tmp_path / "elsewhere")
    page = Page(job.out)
    assert "regions" not in page.sections
    assert "has moved or changed" in page.text
    assert "has moved or changed" in page.line


def test_features_are_given_by_name_or_number(tmp_path):
    job = job_on(tmp_path, {"color": ["red", "blue"] * 30} | TEN)
    knndist.run(job)
    Path(job.train).unlink()
    assert "refitted on a and c alone" in Page(job.out, ("A", "4")).sections["regions"]
    refused = {"z": "the features are", "label": "the features are", "1": "category", "2": "twice"}
    for other, cause in refused.items():
        with pytest.raises(InputError, match=cause):
            write_report(job.out, ("a", other))


def test_studies_stand_alone_join_a_run_and_go_stale(tmp_path):
    job = job_on(tmp_path, disc(80), disc(30, seed=1))
    study(diagnose_data, job)
    assert {"advice", "curse", "containment"} <= Page(job.out).sections.keys()
    with pytest.raises(InputError, match="Run classify or compare"):
        write_report(job.out, ("a", "b"))

    Path(job.out, "diagnose.json").rename(tmp_path / "aside")
    comparison = study(compare_models, job)
    page = Page(job.out, ("a", "b"))
    assert list(page.sections) == ["top", "models", "regions", "job"]
    assert comparison.verdict[0] in page.sections["top"]

    (tmp_path / "aside").rename(Path(job.out, "diagnose.json"))
    assert {"confusion", "models", "advice"} <= reported(job).sections.keys()

    knndist.run(job_on(tmp_path, disc(81), disc(30, seed=1)), overwrite=True)
    page = Page(job.out)
    assert not {"models", "advice"} & page.sections.keys()
    assert "compare.json is left out: it is stale, as its training set" in page.sections["top"]
    assert "Run knndist diagnose again" in page.line


def test_a_study_goes_stale_when_only_the_labels_change(tmp_path):
    x, y = np.random.default_rng(0).normal(size=(30, 3)), np.arange(30) % 3
    store = write_store(tmp_path / "train.zarr", x, y)
    job = knndist.Job(train=store, out=tmp_path / "run")
    study(diagnose_data, knndist.Job(train=store, out=job.out, vote={"positive": "2"}))
    assert "advice" in reported(job).sections

    stale = "diagnose.json is left out: it is stale, as its labeling of the training set"
    merged = knndist.Job(train=store, out=job.out, input={"classes": {"low": [0, 1]}})
    assert stale in reported(merged).line
    zarr.open_array(f"{store}/y", mode="r+")[0] = 1
    assert stale in reported(job).line
    with closing(Runner()) as runner:
        diagnose_data(job, runner, overwrite=True)
    assert "advice" in Page(job.out).sections


def test_what_is_no_finished_run_is_refused_and_left_alone(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        write_report(str(tmp_path / "run"), None)
    with pytest.raises(InputError, match="holds no results"):
        write_report(str(tmp_path), None)
    assert not any(tmp_path.iterdir())

    job = job_on(tmp_path, disc(20))
    knndist.run(job)
    (mine := Path(job.out, "report.html")).write_text("mine")
    with pytest.raises(InputError, match="is in the way"):
        write_report(job.out, None)
    assert mine.read_text() == "mine"

    Path(job.out, "metrics.json").write_text("{")
    with pytest.raises(InputError, match="damaged"):
        write_report(job.out, None)
    Path(job.out, "metrics.json").unlink()
    with pytest.raises(InputError, match="has not finished"):
        write_report(job.out, None)


def test_no_secret_in_a_url_reaches_the_page(tmp_path):
    urls = [f"https://me:{'hunter2' * 9}@host/{row}.png?token=hunter2" for row in range(60)]
    page = reported(job_on(tmp_path, {"id": urls} | TEN))
    assert "https://host/" in page.sections["cases"]
    assert "hunter" not in page.html


def test_the_command_says_what_it_wrote(tmp_path, cli):
    knndist.run(job_on(tmp_path, disc(20)))
    assert cli("report", "run").stdout.startswith("Wrote run/report.html")
    assert "<h1>" in (tmp_path / "run/report.html").read_text(encoding="utf-8")


def test_near_copies_and_the_extremes_of_a_search_are_listed(tmp_path):
    train, test = disc(200, 6), disc(50, 6, seed=1)
    for name in "abcdef":
        test[name][7] = train[name][30] + 1e-4
    test["a"][9] = 50
    train, test = ({"id": [f"r{n}" for n in range(len(t["a"]))]} | t for t in (train, test))
    page = reported(job_on(tmp_path, train, test))
    assert "1 near-copy Test row Its nearest training row Distance 7 r7 30 r30" in page.text
    (folder := tmp_path / "search").mkdir()
    pairs = reported(job_on(folder, train, test, command="search")).sections["pairs"]
    closest, isolated = (part.split()[:2] for part in pairs.split("row Distance")[1:])
    assert (closest, isolated) == (["7", "r7"], ["9", "r9"])


def test_a_misjudged_mail_shows_its_subject_and_the_shared_words(tmp_path):
    mails = [("spam", f"Offer {n}", "cheap pills" + " now" * n) for n in range(6)]
    mails += [("ham", f"Plans {n}", "lunch meeting") for n in range(6)]
    mails += [("ham", "<b>Pharmacy</b>", "cheap pills")]
    for number, (label, subject, body) in enumerate(mails):
        (tmp_path / "mail" / label).mkdir(parents=True, exist_ok=True)
        text = f"From: a@example.org\nSubject: {subject}\n\n{body}\n"
        (tmp_path / "mail" / label / f"{number}.eml").write_text(text)
    job = knndist.Job(train=tmp_path / "mail", out=tmp_path / "run", vote={"weights": "distance"})
    cases = reported(job).sections["cases"]
    for phrase in ("<b>Pharmacy</b> Labeled ham", "Offer", "cheap", "Weight", "shared words"):
        assert phrase in cases


def test_too_many_classes_for_a_matrix_still_show_their_mistakes(tmp_path):
    labels = np.tile(np.arange(5001), 3)
    a = np.where(labels == 900, 17, labels) + np.random.default_rng(0).normal(0, 0.01, len(labels))
    page = reported(job_on(tmp_path, {"a": a, "label": [f"c{n}" for n in labels]}, search={"k": 3}))
    assert "5,001 classes are too many for a matrix" in page.text
    assert {"c17", "c900"} <= set(page.sections["confusion"].partition("The hardest")[0].split())
