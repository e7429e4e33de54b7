"""Everyday slips that would give a wrong result in silence, or a needless refusal."""

import shutil
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

import knndist
from knndist.analysis.diagnose.command import diagnose_data
from knndist.cluster.runner import Runner
from knndist.report.command import write_report


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(train="train.csv", overwrite=False, **settings):
        settings = {"out": "run", "search": {"k": 1}} | settings
        return knndist.run(knndist.Job(train=train, **settings), overwrite=overwrite)

    return run


@pytest.fixture
def table():
    random = np.random.default_rng(0)
    return pd.DataFrame({"size": random.random(120), "label": random.choice(["p", "q"], 120)})


def test_a_header_of_wavelengths_is_not_taken_for_a_row(run, tmp_path):
    (tmp_path / "train.csv").write_text("400,410,variety\n.1,.2,a\n.3,.1,b\n.2,.2,a\n.4,.1,b\n")
    with pytest.raises(knndist.InputError, match="could be a header or a row"):
        run(input={"label": "last"})


def test_measurements_are_not_taken_for_classes(run, table):
    table.assign(y=table["size"] * 2).rename(columns={"label": "kind"}).to_csv("train.csv")
    with pytest.raises(knndist.InputError, match=r"120 different labels.*--label.*regression"):
        run()


def test_shuffled_ids_are_not_taken_for_a_feature(run, table):
    table.assign(PassengerId=range(120)).sample(frac=1, random_state=0).to_csv("train.csv")
    with pytest.raises(knndist.InputError, match=r"'PassengerId' only numbers the rows"):
        run()


def test_a_table_that_pandas_saved_twice(run, table):
    table.to_csv("once.csv")
    pd.read_csv("once.csv").to_csv("train.csv")
    assert run()["input"]["train"]["columns"] == {"number": 1}


def test_accents_typed_in_two_ways_are_one_class(run, tmp_path):
    (tmp_path / "train.csv").write_text("x,label\n1,K\u00f6ln\n5,Bonn\n")
    (tmp_path / "test.csv").write_text("x,label\n1,Ko\u0308ln\n")
    assert run(test="test.csv")["errors"] == 0


@pytest.fixture
def mail(tmp_path):
    for kind, words in (("ham", "lunch meeting today"), ("spam", "free cash prize")):
        (tmp_path / "mail" / kind).mkdir(parents=True)
        for number in range(3):
            (tmp_path / f"mail/{kind}/{number}").write_text(f"Subject: {words}\n\n{words}")


def test_a_label_column_is_refused_for_mail(run, mail, cli, tmp_path):
    message = "has no columns: the class of a mail or a text is its folder"
    assert message in cli("ingest", "mail", "mail.zarr", "--label", "kind", status=2).stderr
    assert not list(tmp_path.glob("mail.zarr*"))
    cli("ingest", "mail", "mail.zarr")
    for test in (None, "mail/ham", "mail.zarr"):
        with pytest.raises(knndist.InputError, match=message):
            run("mail", test=test, input={"label": "kind"})
    assert run("mail", input={"label": "folder"})["errors"] == 0


def test_a_label_column_may_be_for_the_set_that_is_not_mail(run, mail):
    texts = ["the lunch meeting is today at noon", "claim your free cash prize right now"]
    rows = [(f"{texts[at % 2]} {'x' * at}", ["ham", "spam"][at % 2]) for at in range(30)]
    pd.DataFrame(rows, columns=["body", "kind"]).to_csv("texts.csv", index=False)
    assert run("mail", test="texts.csv", input={"label": "kind"})["errors"] == 0
    assert run("texts.csv", test="mail", input={"label": "kind"}, out="other")["errors"] == 0


def test_a_text_with_commas_is_a_document_if_the_training_set_is_text(run, mail, tmp_path):
    (tmp_path / "new.txt").write_text("Hello, free cash prize\nclick now, winner\n")
    assert run("mail", test="new.txt")["predicted"] == [0, 1]


def test_a_label_mended_in_a_table_only_votes_again(run, table):
    table.to_csv("train.csv")
    before = run()
    table.assign(label=["a longer name", *table["label"][1:]]).to_csv("train.csv")
    after = run()
    assert (after["chunks_searched"], after["classes"]) == (
        0,
        ["a longer name", *before["classes"]],
    )
    table.assign(size=[9, *table["size"][1:]]).to_csv("train.csv")
    with pytest.raises(knndist.InputError, match="the training set has changed"):
        run()


def test_a_search_does_not_remove_predictions(run, table, tmp_path):
    table.to_csv("train.csv")
    run()
    with pytest.raises(knndist.InputError, match="holds predictions"):
        run(command="search", search={"k": 1, "ties": "shuffled"})
    assert (tmp_path / "run/predictions.csv").exists()


def test_a_run_and_its_input_stay_apart(run, table, tmp_path):
    (tmp_path / "parts").mkdir()
    table.to_csv("parts/1.csv")
    with pytest.raises(knndist.InputError, match="lies within the input"):
        run("parts", out="parts/run")
    assert not (tmp_path / "parts/run").exists()
    run("parts")
    with pytest.raises(knndist.InputError, match="would replace its own input"):
        run("run/predictions.csv", overwrite=True)


def test_new_rows_need_no_group_when_it_serves_to_choose_k(run, table):
    table.assign(patient=np.arange(120) // 4).to_csv("train.csv")
    table.to_csv("test.csv")
    assert run(test="test.csv", search={"k": "auto", "exclude": "patient"})["rows"] == 120
    with pytest.raises(knndist.InputError, match="lacks the group column"):
        run(test="test.csv", search={"exclude": "patient"}, out="other")


def test_a_misspelled_member_of_a_class_is_refused(run, table):
    table.assign(label=["ham", "hard_ham", "spam"] * 40).to_csv("train.csv")
    message = r"input\.classes puts 'hard_hma' in 'ham', but .*train\.csv.*'hard_ham'"
    with pytest.raises(knndist.InputError, match=message):
        run(input={"classes": {"ham": ["ham", "hard_hma"]}})
    assert run(input={"classes": {"ham": ["Hard_Ham"]}})["classes"] == ["ham", "spam"]


def test_a_test_set_may_lack_a_member_of_a_class(run, table, caplog):
    table.to_csv("train.csv")
    table.assign(label="p.").to_csv("test.csv")
    result = run(test="test.csv", input={"classes": {"p": ["p."], "q": ["q."]}})
    assert (result["classes"], result["scored"]) == (["p", "q"], 120)
    assert "input.classes puts 'q.' in 'q', but" in caplog.text


def test_a_diagnosis_allows_for_members_in_the_test_set_that_it_does_not_read(run, table):
    table.to_csv("train.csv")
    table.assign(label="p.").to_csv("test.csv")
    job = knndist.Job(train="train.csv", test="test.csv", out="run", input={"classes": {"p": "p."}})
    with closing(Runner()) as runner:
        assert diagnose_data(job, runner).input.keys() & {"train", "test"} == {"train"}


def test_groups_that_were_named_at_ingest_are_left_out(run, table, cli):
    twins = table.assign(patient=[f"p{at}" for at in range(120)]).loc[[*range(120)] * 2]
    twins.to_csv("train.csv", index=False)
    table.to_csv("new.csv", index=False)
    cli("ingest", "train.csv", "train.zarr", "--set", "search.exclude=patient")
    errors = run(search={"k": 1, "exclude": "patient"})["errors"]
    assert errors > 50
    assert run("train.zarr", out="alone")["errors"] == errors
    assert run("train.zarr", test="train.csv", out="beside")["errors"] == errors
    assert run("train.zarr", test="new.csv", out="new")["errors"] == 0


@pytest.mark.parametrize("key", ["features.scale=standard", "input.classes={r='p'}", "search.k=3"])
def test_ingest_refuses_a_key_that_it_would_drop(run, table, cli, key):
    table.to_csv("train.csv")
    said = cli("ingest", "train.csv", "train.zarr", "--set", key, status=2).stderr
    assert f"{key.partition('=')[0]} is no part of a store" in said


def test_keys_that_would_do_nothing_are_refused(run, table):
    table.to_csv("train.csv")
    with pytest.raises(knndist.InputError, match=r"text\.min_count is for text"):
        run(text={"min_count": 2})
    with pytest.raises(knndist.InputError, match="is for a test set"):
        knndist.Job.checked({"train": "a.csv", "out": "run", "input": {"test_labels": "b.txt"}})


def test_a_copied_run_is_a_run_of_its_own(run, table, tmp_path):
    table.to_csv("train.csv")
    run(search={"k": 3})
    before = (tmp_path / "run/metrics.json").read_bytes()
    shutil.copytree("run", "copy")
    again = knndist.run(knndist.Job.from_file("copy/job.toml", ["search.k=1"]))
    assert (again.out, again["k"], again["chunks_searched"]) == ("copy", 1, 0)
    assert (tmp_path / "run/metrics.json").read_bytes() == before


def test_a_header_of_years_is_not_taken_for_a_row(run):
    rows = np.random.default_rng(0).random((40, 5)) * [1, 5000, 1, 1, 1]
    pd.DataFrame(rows.round(), columns=range(2019, 2024)).to_csv("train.csv", index=False)
    with pytest.raises(knndist.InputError, match="could be a header or a row"):
        run(input={"label": "last"})


def test_a_no_break_space_is_a_space(run, table):
    table.assign(city=["New York", "New\xa0York", "Rome"] * 40).to_csv("train.csv")
    table.assign(city=["New York", "New York", "Rome"] * 40).to_csv("clean.csv")
    run(), run("clean.csv", out="clean")
    assert pd.read_csv("run/predictions.csv").equals(pd.read_csv("clean/predictions.csv"))


def test_a_pipe_is_refused(cli):
    said = cli("classify", "/dev/stdin", "--out", "run", input="x,label\n1,a\n", status=2).stderr
    assert "is a pipe" in said


def test_a_diagnosis_names_a_column_that_swamps_the_rest_and_the_report_its_scaling(run, table):
    table.assign(income=np.random.default_rng(1).normal(3e4, 1e4, 120)).to_csv("train.csv")
    with closing(Runner()) as runner:
        advice = diagnose_data(knndist.Job(train="train.csv", out="run"), runner).advice
    assert any("'income' has 100% of the variance" in sentence for sentence in advice)
    run()
    assert "another" not in write_report("run", None)
    run(features={"scale": "standard"}, overwrite=True)
    assert "diagnose.json was made with another features.scale" in write_report("run", None)
