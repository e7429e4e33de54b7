"""Time what follows a search: choosing k, voting again, and the estimator on a small set.

python -m benchmarks.voting auto      k among 1…20 on Fashion-MNIST, beside one search
python -m benchmarks.voting grid      the same on a subset, beside GridSearchCV
python -m benchmarks.voting again     other votes on a million stored rows
python -m benchmarks.voting digits    fit and predict, beside scikit-learn
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import zarr
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier

import knndist
from benchmarks.data import fashion_mnist, gaussian


def store(path, rows, labels):
    group = zarr.open_group(path)
    group.create_array("X", data=rows, chunks=(2**22 // rows[0].nbytes, rows.shape[1]))
    group.create_array("y", data=labels)
    return path


def timed(function, *arguments):
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def auto(folder, repeats, rows=60_000):
    """Choosing includes drawing the sample, searching with it, and scoring every k."""
    images, labels, *_ = fashion_mnist()
    train = store(folder / "train.zarr", images[:rows], labels[:rows])
    few = store(folder / "few.zarr", images[-10:], labels[-10:])
    choosing, searching = [], []
    for repeat in range(repeats):
        out = folder / f"auto{repeat}"
        tuned = knndist.run(knndist.Job(train=train, test=few, out=out, search={"k": "auto"}))
        sample = out / "knndist-work/sample.zarr"
        search = knndist.Job(
            command="search",
            train=train,
            test=sample if sample.exists() else None,
            out=folder / f"search{repeat}",
            search={"k": 20, "ties": tuned["ties"]},
        )
        choosing.append(tuned["timings"]["tune"])
        searching.append(knndist.run(search)["timings"]["search"])
    print(f"{tuned['tuning']['queries']:,} queries among {rows:,} rows chose k = {tuned['k']}")
    print(f"choosing {min(choosing):.2f} s, one search {min(searching):.2f} s")
    print(f"choosing costs {min(choosing) / min(searching):.2f} searches")


def grid(folder, repeats, rows=10_000):
    """The whole job, by leave-one-out, against five folds for each k."""
    images, labels = (array[:rows] for array in fashion_mnist()[:2])
    train = store(folder / "train.zarr", images, labels)
    jobs = (
        knndist.Job(train=train, out=folder / f"run{repeat}", search={"k": "auto"})
        for repeat in range(repeats)
    )
    ours, result = min((timed(knndist.run, job) for job in jobs), key=lambda run: run[0])
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": range(1, 21)}, refit=False)
    theirs, _ = timed(search.fit, images.astype(np.float32), labels)
    best = search.best_params_["n_neighbors"]
    print(f"on a subset, the first {rows:,} rows:")
    print(f"knndist      {ours:7.2f} s   k = {result['k']}, accuracy {result['accuracy']:.4f}")
    print(f"GridSearchCV {theirs:7.2f} s   k = {best}, accuracy {search.best_score_:.4f}")
    print(f"knndist is {theirs / ours:.1f} times as fast")


def again(folder, repeats, rows=1_000_000):
    """The command, from its start to its exit."""
    sets = [
        store(folder / f"{name}.zarr", x, (x[:, 0] > x[:, 1] * x[:, 2]).astype(np.int8))
        for name, x in zip(("train", "test"), gaussian(20_000, rows, 16), strict=True)
    ]

    def classify(*settings):
        command = [sys.executable, "-m", "knndist", "classify", *sets, "-k", "10", "--json"]
        command += ["--out", folder / "run", *(f"--set={setting}" for setting in settings)]
        return json.loads(subprocess.run(command, check=True, capture_output=True).stdout)

    print(f"{timed(classify)[0]:6.2f} s   search and vote, {rows:,} rows at k = 10")
    for setting in ("vote.threshold=0.3", "vote.weights=distance", "output.predictions=none"):
        seconds, results = zip(*(timed(classify, setting) for _ in range(repeats)), strict=True)
        assert not any(result["chunks_searched"] for result in results)
        print(f"{min(seconds):6.2f} s   again with {setting}")


def digits(folder, repeats, rows=1797):
    """In turns, with a pause in which the other's threads go to sleep."""
    images, labels = (array[:rows] for array in load_digits(return_X_y=True))
    models = {"knndist": knndist.KNeighborsClassifier(), "scikit-learn": KNeighborsClassifier()}
    seconds = {name: [] for name in models}

    def fit_and_score(model):
        return (model.fit(images, labels).predict(images) == labels).mean()

    for _ in range(repeats):
        for name, model in models.items():
            time.sleep(0.3)
            seconds[name] += [timed(fit_and_score, model)[0] for _ in range(30)][1:]
    for name, model in models.items():
        best, median = 1000 * np.quantile(seconds[name], [0, 0.5])
        accuracy = fit_and_score(model)
        print(f"{name:12} best {best:5.1f} ms, median {median:5.1f} ms, accuracy {accuracy:.4f}")


def main():
    cases = {case.__name__: case for case in (auto, grid, again, digits)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("case", choices=cases)
    parser.add_argument("--rows", type=int, help="fewer, for a quick try")
    parser.add_argument("--repeats", type=int, default=3, help="the best run counts")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        size = {"rows": arguments.rows} if arguments.rows else {}
        cases[arguments.case](Path(scratch), arguments.repeats, **size)


if __name__ == "__main__":
    main()
