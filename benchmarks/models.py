"""Everyday use of a model: a data frame with categories, and one mail at a time.

    python -m benchmarks.models frame ADULT_CSV
    python -m benchmarks.models mail MODEL MAIL

ADULT_CSV is the Adult census table without a header. MODEL was fitted on mail.
"""

import resource
import subprocess
import sys
import time

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import knndist


def best(name, work, repeats):
    """Print the least wall time, and the least CPU time, which a busy machine changes less."""

    def cpu():
        children = resource.getrusage(resource.RUSAGE_CHILDREN)
        return time.process_time() + children.ru_utime + children.ru_stime

    times = []
    for _ in range(repeats):
        started = time.perf_counter(), cpu()
        work()
        times.append((time.perf_counter() - started[0], cpu() - started[1]))
    wall, used = map(min, zip(*times, strict=True))
    print(f"{name}: {wall:.4f} s, {used:.4f} s of CPU")


def frame(path):
    table = pd.read_csv(path, header=None, skipinitialspace=True).add_prefix("c")
    table = table.sample(60_000, replace=True, random_state=0).reset_index(drop=True)
    label = table.columns[-1]
    train, new = table[:50_000], table[50_000:].drop(columns=label)

    def pipeline():
        encode = make_column_transformer(
            (StandardScaler(), make_column_selector(dtype_include="number")),
            remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
        )
        model = make_pipeline(encode, KNeighborsClassifier(n_jobs=-1))
        model.fit(train.drop(columns=label), train[label]).predict(new)

    best("knndist", lambda: knndist.fit(train, label=label).predict(new), 3)
    best("scikit-learn", pipeline, 2)


def mail(folder, path):
    command = [sys.executable, "-m", "knndist", "predict", folder, path]
    best("from the shell", lambda: subprocess.run(command, check=True, capture_output=True), 3)
    model = knndist.Model.load(folder)
    best("from a loaded model", lambda: model.predict(path), 30)


if __name__ == "__main__":
    {"frame": frame, "mail": mail}[sys.argv[1]](*sys.argv[2:])
