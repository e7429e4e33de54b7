"""Writes stored.tar.xz: stores and run folders in format 1, with the results that they gave.

Run it with commit ec54d90 installed. The archive is never made again for a later release, since
its purpose is to hold what that release wrote.

A run records the absolute paths and the modification times of its inputs. So every path begins
with /proc/self/cwd, which is the same text wherever the archive is unpacked, and the times are
kept to the nanosecond in times.json.
"""

import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr

HERE = "/proc/self/cwd"
HAM = ["meeting", "agenda", "project", "notes", "report", "lunch", "thanks", "tomorrow"]
SPAM = ["winner", "prize", "cheap", "pills", "offer", "click", "money", "免费中奖通知"]
random = np.random.default_rng(0)


def command(*arguments):
    return [sys.executable, "-m", "knndist", *(str(a).replace("@", f"{HERE}/") for a in arguments)]


def knndist(line):
    """Run a command, in which @name stands for that file's absolute path."""
    subprocess.run(command(*line.split()), check=True, capture_output=True)


def write_table(name, rows):
    """Write a table with an id, a group, categories, dates, numbers and missing values."""
    lines = ["id,patient,color,day,size,income,label"]
    for row in range(rows):
        sick = random.random() < 0.4
        color = random.choice(
            ["red", "green", "blue", ""], p=[0.6, 0.2, 0.1, 0.1] if sick else None
        )
        day = f"2024-03-{random.integers(13, 17) + 2 * sick}"
        size, income = random.normal(2 * sick), random.integers(20_000, 90_000)
        label = "sick" if sick else "well"
        lines.append(f"{name}{row},{row // 3},{color},{day},{size:.2f},{income},{label}")
    Path(f"{name}.csv").write_text("\n".join(lines) + "\n")


def write_numbers(name, rows):
    """Write a table whose columns have unlike units. Format 1 left it unscaled."""
    lines = ["income,ratio,label"]
    for label in random.integers(0, 2, rows):
        lines.append(f"{random.integers(20_000, 90_000)},{label / 2 + random.random() / 2},{label}")
    Path(f"{name}.csv").write_text("\n".join(lines) + "\n")


def write_mail(folder, count):
    for label, words in (("ham", HAM), ("spam", SPAM)):
        Path(folder, label).mkdir(parents=True)
        for number in range(count):
            body = " ".join([*random.choice(words, 6), *random.choice(HAM + SPAM, 2)])
            Path(folder, label, f"{number}.eml").write_text(
                f"From: a@{label}.example\nSubject: {random.choice(words[:-1])}\n"
                f"Content-Type: text/plain; charset=utf-8\n\n{body}\n"
            )


def write_sparse(name, rows):
    lines = []
    for label in random.integers(0, 2, rows):
        columns = np.sort(random.choice(30, 5, replace=False)) + 1 + 10 * label
        lines.append(" ".join([str(label), *(f"{j}:{random.integers(1, 5)}" for j in columns)]))
    Path(f"{name}.svm").write_text("\n".join(lines) + "\n")


def write_arrays(name, rows, width, dtype):
    labels = random.integers(0, 2, rows)
    group = zarr.create_group(f"{name}.zarr")
    values = random.integers(0, 6, (rows, width)) + labels[:, None]
    group.create_array("X", data=values.astype(dtype))
    group.create_array("y", data=labels)


def kill_midway(line):
    """Kill the run once it has a finished test chunk and a checkpoint of another."""
    process = subprocess.Popen(command(*line.split()), stderr=subprocess.DEVNULL)
    wanted = ("killed/neighbors.zarr/next_distance/c/*", "killed/knndist-work/checkpoints/*.npz")
    while not (len(list(Path().glob(wanted[0]))) > 2 and any(Path().glob(wanted[1]))):
        assert process.poll() is None
        time.sleep(0.01)
    process.kill()
    process.wait()


def write_all():
    for name, rows in (("train", 150), ("test", 45)):
        write_table(f"table-{name}", rows)
        write_numbers(f"numbers-{name}", rows)
        write_mail(f"mail-{name}", rows // 12)
        write_sparse(f"sparse-{name}", rows)
    write_arrays("wide-train", 150, 24, np.int64)
    write_arrays("wide-test", 45, 24, np.float32)
    write_arrays("long-train", 1500, 12, np.uint8)
    write_arrays("long-test", 240, 12, np.uint8)

    knndist("ingest @table-train.csv @table.zarr --set search.exclude=patient")
    knndist("ingest @mail-train @mail.zarr")
    knndist("ingest @sparse-train.svm @sparse.zarr")
    knndist("classify @table.zarr @table-test.csv --out @from-table-store")
    knndist("classify @mail.zarr --out @from-mail-store")
    knndist("classify @sparse.zarr @sparse-test.svm --out @from-sparse-store")

    knndist("classify @mail-train @mail-test --out @mail")
    knndist("classify @numbers-train.csv @numbers-test.csv --out @unscaled")
    knndist("classify @table-train.csv --set search.exclude=patient --out @folds")
    knndist("search @long-test.zarr -k 3 --out @neighbors")
    knndist(
        "classify @table-train.csv @table-test.csv -k auto --set search.exclude=patient "
        "--set vote.weights=distance --out @tuned"
    )
    knndist(
        "classify @wide-train.zarr @wide-test.zarr --set projection.dimensions=8 --out @projected"
    )
    for run in ("tuned", "projected"):
        knndist(f"compare @{run}/job.toml")
        knndist(f"diagnose @{run}/job.toml")

    long = "classify @long-train.zarr @long-test.zarr --test-chunk 30"
    knndist(f"{long} --out @not-killed")
    kill_midway(f"{long} --train-chunk 10 --out @killed")


def without_owner(member):
    member.uid = member.gid = 0
    member.uname = member.gname = ""
    return member


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("stored.tar.xz")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_all()
        times = {str(path): path.stat().st_mtime_ns for path in sorted(Path().rglob("*"))}
        Path("times.json").write_text(json.dumps(times))
        with tarfile.open(archive, "w:xz") as tar:
            tar.add(".", filter=without_owner)
