"""Wrong input gets one message and exit status 2, before a cluster starts."""

import numpy as np
import pytest
import zarr
from click.testing import CliRunner

from knndist.cli import main
from tests.support.runs import write_sets, write_store


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_sets(tmp_path, 31, 5)
    write_store("wide.zarr", np.ones((5, 13)), np.zeros(5, int))
    write_store("short.zarr", np.ones((5, 12)), np.zeros(4, int))
    write_store("bare.zarr", np.ones((9, 12)))
    zarr.create_group("empty.zarr").create_array("X", shape=(0, 12), dtype="f4")
    (tmp_path / "typo.toml").write_text(
        'train = "train.zarr"\nout = "o"\n[search]\nmetrik = "cosine"'
    )
    (tmp_path / "broken.toml").write_text("train = ")


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("classify trian.zarr", ["trian.zarr", "train.zarr"]),
        ("classify train.zarr wide.zarr", ["wide.zarr", "13", "12"]),
        ("classify empty.zarr", ["empty.zarr", "is empty"]),
        ("classify train.zarr empty.zarr", ["empty.zarr", "is empty"]),
        ("classify short.zarr -k 1", ["short.zarr", "5", "4"]),
        ("classify bare.zarr", ["bare.zarr has no labels", "input.train_labels"]),
        ("classify train.zarr test.zarr -k 50", ["k = 50", "31 labeled rows", "-k 31"]),
        ("classify train.zarr -k 31", ["k = 31", "-k 30"]),
        ("classify train.zarr -k 0", ["search.k = 0"]),
        ("classify train.zarr --threshold 1.5", ["vote.threshold = 1.5", "0 to 1"]),
        ("classify train.zarr --metric cosin", ["search.metric", "'cosine'"]),
        ("classify train.zarr --set vote.positive=spam", ["'spam'", "'0', '1'"]),
        ("classify train.zarr --set input.classes.a=[0,2]", ["'2' in 'a'", "train.zarr", "'1'"]),
        ("classify train.zarr --set k=3", ["unknown key k", "search.k"]),
        ("classify train.zarr --set projection.epsilon=0.1", ["columns", "dimensions"]),
        ("classify train.zarr --memory lots", ["--memory lots", "4GB"]),
        ("classify train.zarr --memory 50MB", ["needs", "Use --memory"]),
        ("classify train.zarr --scheduler-file none.json", ["none.json does not exist"]),
        ("classify train.zarr a.csv --set test=b.csv", ["test is given two", "a.csv", "b.csv"]),
        ("classify train.zarr -k 3 -k 4", ["search.k is given two", "-k 3 and -k 4"]),
        ("classify train.zarr --out other", ["--out other and --out run"]),
        ("classify train.zarr --label a --set input={label='b'}", ["input.label is given two"]),
        ("classify train.zarr --threshold 0.3 --max-false-alarm 0.1", ["vote.threshold is given"]),
        ("search train.zarr --set command=classify", ["command is given two"]),
        ("search train.zarr --set vote.weights=uniform", ["vote.weights has no effect"]),
        ("search train.zarr --set output={predictions='none'}", ["output.predictions has no"]),
        ("classify train.zarr --set input.encoding=base64", ["input.encoding", "text encoding"]),
        ("plan train.zarr --text body", ["input.text has no effect", "train.zarr holds arrays"]),
        ("plan typo.toml test.zarr", ["is a job file", "--set test=test.zarr"]),
        ("run typo.toml", ["typo.toml", "search.metrik", "search.metric"]),
        ("run broken.toml", ["broken.toml is not a TOML job file"]),
        ("run absent.toml", ["absent.toml", "No such file"]),
    ],
)
def test_one_clear_message(folder, command, words):
    done = CliRunner().invoke(main, [*command.split(), "--out", "run"])
    assert done.exit_code == 2, done.output
    (line,) = done.output.splitlines()
    assert line.startswith("error: ")
    assert [word for word in words if word not in line] == [], line
