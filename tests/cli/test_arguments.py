"""From a command line to a job, and from the job to text that any terminal takes."""

import os
import shlex
from contextlib import closing
from pathlib import Path
from unittest.mock import Mock

import click
import pytest
from click.testing import CliRunner

from knndist import InputError, Job
from knndist.cli import main
from knndist.cli.arguments import job_from
from knndist.cluster.runner import Runner
from knndist.data.idle_keys import check_job_keys
from knndist.model.workspace import Workspace
from knndist.storage.run_folder import RunFolder
from tests.support.reporting import disc, write_table


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def job_of(line):
    name, *arguments = shlex.split(line)
    return job_from(main.commands[name].make_context(name, arguments).params)


@pytest.mark.parametrize("command", ["classify", "plan", "compare", "diagnose"])
def test_each_flag_sets_its_key(command):
    flags = "--id i --ignore a --features b --features c --text t --scale range --positive p"
    job = job_of(f"{command} a.csv b.csv --out o {flags} --weights distance --max-false-alarm .01")
    assert job.model_dump(exclude_defaults=True) == {
        "train": "a.csv",
        "test": "b.csv",
        "out": "o",
        "input": {"id": "i", "ignore": ("a",), "features": ("b", "c"), "text": "t"},
        "features": {"scale": "range"},
        "vote": {"positive": "p", "weights": "distance", "threshold": {"max_false_alarm": 0.01}},
    }


@pytest.mark.parametrize("name", ["007", "true", "1e3", "1.10", "1_0", "2024-01-31", "inf"])
def test_names_stay_as_typed(name):
    flags = f"--label {name} --ignore {name} --positive {name} --out {name}"
    job = job_of(f"classify a.csv {flags} --set input.keep={name} --set search.exclude={name}")
    assert (job.input.label, job.vote.positive, job.out, job.search.exclude) == (name,) * 4
    assert job.input.ignore == job.input.keep == (name,)


def test_lists_collect_their_values_and_equal_values_agree():
    job = job_of(
        'classify a.csv --out o --ignore x --set input.ignore=y --set \'input.ignore=["z","x"]\' '
        "--set input.classes.a=1 --set input.classes.a=2 --set input.classes.b=3 "
        "-k 3 --set search.k=3 --label 4 --set input.label=4 --set train=a.csv"
    )
    assert job.input.ignore == ("x", "y", "z")
    assert job.input.classes == {"a": ("1", "2"), "b": ("3",)}
    assert (job.search.k, job.input.label) == (3, "4")


def test_flags_override_a_job_file_but_ignore_adds_to_it():
    Path("job.toml").write_text(
        'train = "a.csv"\nout = "o"\ninput.ignore = ["leak"]\nvote.threshold = {fp_cost = 9}'
    )
    job = job_of("compare job.toml --ignore z --max-false-alarm 0.1")
    assert job.input.ignore == ("leak", "z")
    assert job.vote.threshold.max_false_alarm == 0.1
    assert job_of("run job.toml --set input.ignore=z").input.ignore == ("z",)


def test_a_study_of_a_source_needs_a_folder():
    with pytest.raises(InputError, match="Name one with --out"):
        job_of("diagnose a.csv")


def test_a_job_file_that_also_classifies_gets_a_note_under_search(caplog):
    Path("job.toml").write_text('train = "a.csv"\nout = "o"\nvote.weights = "distance"')
    check_job_keys(job_of("run job.toml"))
    assert not caplog.messages
    check_job_keys(job_of("run job.toml --set command=search"))
    assert caplog.messages == ["Note: ignoring vote.weights, because search does not vote."]
    with pytest.raises(InputError, match=r"vote\.positive has no effect"):
        check_job_keys(job_of("run job.toml --set command=search --positive a"))


def test_column_keys_on_mail_are_refused_if_typed_and_else_noted(caplog):
    for number in range(8):
        Path(f"mail/{number % 2}").mkdir(parents=True, exist_ok=True)
        Path(f"mail/{number % 2}/{number}.eml").write_text("Subject: hello\n\nsome words\n")
    with closing(Runner()) as runner:
        with pytest.raises(InputError, match=r"input\.ignore has no effect, .* no columns"):
            Workspace(RunFolder("o"), runner).read_train(
                job_of("classify mail --out o --ignore subject")
            )
        Workspace(RunFolder("o"), runner).read_train(
            Job(train="mail", out="o", input={"ignore": "subject"})
        )
    assert "ignoring input.ignore" in caplog.text


def test_a_refusal_with_known_flags_ends_in_a_command_to_paste(monkeypatch):
    error = InputError("the column 'full name' needs a role.")
    error.flags = ("--ignore", "full name")
    monkeypatch.setattr("knndist.cli.session.job_from", Mock(side_effect=error))
    done = CliRunner().invoke(main, ["classify", "s3://me:secret@b/a b.csv", "--out", "o"])
    command = "  knndist classify 's3://b/a b.csv' --out o --ignore 'full name'"
    assert done.output.splitlines()[-1] == command


def test_help_is_ascii():
    for command in (main, *main.commands.values()):
        assert command.get_help(click.Context(command)).isascii()


def test_commands_print_on_an_ascii_terminal(cli, tmp_path):
    write_table(tmp_path / "données.csv", disc(60, names=("été" * 30, "冬")))
    ascii_only = {"env": os.environ | {"PYTHONIOENCODING": "ascii"}}
    for command in ("classify", "compare", "diagnose"):
        printed = cli(command, "données.csv", "--out", "résumé" * 20, **ascii_only).stdout
        assert "Done in" in printed
        assert max(map(len, printed.splitlines())) <= 100
