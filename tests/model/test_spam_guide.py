"""Follows docs/guides/spam.md from a corpus to a nightly job, with the page's own commands."""

import csv
import io
import re
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from knndist.cli import main

ROOT = Path(__file__).parents[2]
WORDS = {
    "ham": ["lunch", "meeting", "agenda", "report", "budget", "friday", "notes", "review"],
    "spam": ["cheap", "pills", "winner", "prize", "casino", "offer", "loan", "click"],
}


def write_mail(path, kind, seed):
    body = " ".join(np.random.default_rng(seed).choice(WORDS[kind], 5, replace=False))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    headers = f"From: {kind}@example.org\nMessage-ID: <{seed}@example.org>\nSubject: =mail {seed}"
    Path(path).write_text(f"{headers}\n\n{body}\n")


def commands_under(heading):
    page = (ROOT / "docs/guides/spam.md").read_text(encoding="utf-8")
    section = page.partition(f"## {heading}\n")[2].partition("\n## ")[0]
    lines = re.findall(r"^knndist (.*?)(?: +[>#].*)?$", section, re.MULTILINE)
    return [shlex.split(line.replace("~/", "")) for line in lines]


def knndist(*arguments, stdin=None):
    done = CliRunner().invoke(main, [*arguments], input=stdin)
    assert done.exit_code == 0, done.stderr
    return done.stdout


def verdicts(printed):
    return {row["message_id"]: row for row in csv.DictReader(io.StringIO(printed))}


@pytest.fixture
def cluster_flags(local_cluster):
    return "--scheduler", local_cluster.scheduler_address


def test_from_a_corpus_to_a_nightly_job_with_corrections(tmp_path, monkeypatch, cluster_flags):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(ROOT / "jobs", "jobs")
    for seed in range(60):
        folder = ["easy_ham", "easy_ham_2", "hard_ham", "spam", "spam_2"][seed % 5]
        write_mail(f"data/spamassassin/{folder}/{seed}", "ham" if "ham" in folder else "spam", seed)
    for folder in ("cur", "new", "tmp"):
        Path("Maildir", folder).mkdir(parents=True)
    for command in commands_under("Fit a filter"):
        summary = knndist(*command, *cluster_flags)
    assert "false-alarm rate 0.00 %" in summary

    append, refit, predict = commands_under("Run it every night")
    assert knndist(*predict).splitlines() == [
        "row,id,predicted,confidence,message_id,sender,subject,score"
    ]
    write_mail("Maildir/new/1", "ham", 101)
    write_mail("Maildir/new/2", "spam", 102)
    write_mail("Maildir/cur/3:2,S", "spam", 103)
    found = verdicts(knndist(*predict))
    assert {key[1:4]: row["predicted"] for key, row in found.items()} == {
        "101": "ham", "102": "spam", "103": "spam",
    }  # fmt: skip
    assert found["<101@example.org>"]["subject"] == "'=mail 101"

    # The user says that the second mail was wanted after all, and confirms the third.
    for mail, label in (("new/2", "ham"), ("cur/3:2,S", "spam")):
        Path("data/corrections", label).mkdir(parents=True)
        shutil.copy(f"Maildir/{mail}", f"data/corrections/{label}/mail")
    assert "2 rows; 0 skipped" in knndist(*append, *cluster_flags)
    assert verdicts(knndist(*predict)) == found  # The model keeps its rows until it is refitted.
    assert "62 rows" in knndist(*refit, *cluster_flags)
    assert "0 rows; 2 skipped" in knndist(*append, *cluster_flags)
    piped = knndist("predict", "runs/spam-filter", "-", stdin=Path("Maildir/new/2").read_bytes())
    for printed in (knndist(*predict), piped):
        assert verdicts(printed)["<102@example.org>"]["predicted"] == "ham"
