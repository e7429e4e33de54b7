"""Follows the guides with their own code blocks, and checks the outcome against plain code."""

import json
from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_matrix
from scipy.spatial.distance import cdist
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier


def read_metrics(run):
    return json.loads(Path(run, "metrics.json").read_text(encoding="utf-8"))


def two_classes(random, rows, width):
    """Return overlapping rows and their classes. With an odd k, two classes cannot tie."""
    classes = random.integers(0, 2, rows)
    signal = np.arange(width) % 2 == classes[:, None]
    return random.normal(size=(rows, width)) + 0.8 * signal, np.array(["B", "T"])[classes]


def write_embeddings(name, rows, **columns):
    ids = [f"{name}-{row}" for row in range(len(rows))]
    pd.DataFrame({"id": ids, "embedding": list(rows), **columns}).to_parquet(f"{name}.parquet")


def test_tables(open_guide):
    guide, random = open_guide("tables.md"), np.random.default_rng(0)
    days = random.integers(0, 2000, 320)
    table = pd.DataFrame(
        {
            "customer": [f"C{row:04}" for row in range(320)],
            "email": [f"user{row}@example.org" for row in range(320)],
            "age": random.uniform(18, 80, 320).round(2),
            "plan": random.choice(["basic", "plus", "family"], 320),
            "joined": np.datetime64("2019-01-01") + days,
        }
    )
    risk = (table["plan"] == "basic") - table["age"] / 40 + random.normal(0, 0.3, 320)
    table["churned"] = np.where(risk > -0.7, "yes", "no")
    train, new = table[:300], table[300:]
    train.to_csv("customers.csv", index=False)
    new[["joined", "plan", "age", "customer"]].to_csv("new.csv", index=False)

    guide.follow("See how well it works")
    assert read_metrics("check")["error_rate"] < 0.2
    assert Path("check/report.html").exists()
    guide.follow("Fit once, and predict new rows")
    guide.follow("Do the same in a notebook")
    Path("customers.csv").unlink()
    _, explanation, _ = guide.follow("Ask why")

    numbers = np.c_[table["age"], days]
    counts = pd.crosstab(train["plan"], train["churned"]).loc[table["plan"]]
    rates = (counts + train["churned"].value_counts(normalize=True)).div(
        counts.sum(axis=1) + 1, axis=0
    )
    rows = np.c_[numbers / (4 * numbers[:300].std(axis=0)), rates]
    oracle = KNeighborsClassifier(read_metrics("today")["k"]).fit(rows[:300], train["churned"])
    scores = oracle.predict_proba(rows[300:])[:, 1]
    neighbors = train["customer"].to_numpy()[oracle.kneighbors(rows[300:])[1]]

    predictions = pd.read_csv("predictions.csv")
    assert list(predictions) == ["row", "id", "predicted", "confidence", "score"]
    assert list(predictions["id"]) == list(new["customer"])
    assert list(predictions["predicted"]) == list(oracle.predict(rows[300:]))
    assert list(predictions["score"]) == pytest.approx(scores, abs=1e-4)
    assert list(guide.names["new"]["risk"]) == pytest.approx(scores)
    assert list(pd.read_csv("neighbors.csv")["neighbor_id"]) == list(neighbors.ravel())
    assert all(neighbor in explanation for neighbor in neighbors[3])


def test_embeddings(open_guide):
    guide = open_guide("embeddings.md")
    rows, topics = two_classes(np.random.default_rng(0), 400, 16)
    write_embeddings("train", rows[:300], topic=topics[:300])
    write_embeddings("test", rows[300:], topic=topics[300:])
    guide.follow("Score embeddings by their labels")
    oracle = KNeighborsClassifier(20, metric="cosine", weights=lambda d: np.exp((1 - d) / 0.07))
    accuracy = oracle.fit(rows[:300], topics[:300]).score(rows[300:], topics[300:])
    metrics = read_metrics("scores")
    assert metrics["accuracy"] == pytest.approx(accuracy)
    assert (len(metrics["by_k"]), metrics["chunks_searched"]) == (20, 0)

    np.save("base.npy", rows[:300])
    np.save("queries.npy", rows[300:])
    guide.follow("Make ground truth")
    order = cdist(rows[300:], rows[:300]).argsort(axis=1)
    np.testing.assert_array_equal(guide.names["truth"], order[:, :100])
    assert guide.names["recall"](order[:, 3:13]) == pytest.approx(0.7)


def test_duplicates(open_guide):
    guide, random = open_guide("duplicates.md"), np.random.default_rng(0)
    originals = random.normal(size=(250, 32))
    train = originals[[*range(200), 5, 5, 17]]
    test = originals[[*range(200, 250), 5, 99]]
    train[201:] += random.normal(0, 0.05, (2, 32))
    test[51] += random.normal(0, 0.05, 32)
    write_embeddings("train", train)
    write_embeddings("test", test)

    guide.follow("Find the duplicates in one set")
    close = (cdist(train, train, "cosine") <= 0.05) & ~np.eye(len(train), dtype=bool)
    pairs = pd.read_parquet("pairs.parquet")[["row", "neighbor_row"]]
    assert sorted(pairs.to_numpy().tolist()) == np.argwhere(close).tolist()
    guide.follow("Keep one row of each group")
    assert list(guide.names["unique"].index) == list(range(200))
    guide.follow("Find the test rows that leak from the training set")
    assert list(guide.names["leaks"]["neighbor_id"]) == ["train-5", "train-99"]
    assert list(guide.names["clean"].index) == list(range(50))


def test_single_cell(open_guide):
    guide, random = open_guide("single-cell.md"), np.random.default_rng(0)
    rows, types = two_classes(random, 360, 20)
    genes, embedding, donors = rows.clip(0), rows[:, :6], np.arange(360) % 3
    cells = anndata.AnnData(csr_matrix(genes), obsm={"X_pca": embedding})
    cells.var_names = [f"gene{column}" for column in range(20)]
    cells[300:, :1:-1].copy().write_h5ad("query.h5ad")  # It lacks two genes, and reverses the rest.
    cells.obs["cell_type"], cells.obs["donor"] = pd.Categorical(types), donors
    cells[:300].copy().write_h5ad("reference.h5ad")

    guide.follow("Use a shared embedding")
    oracle = KNeighborsClassifier(15).fit(embedding[:300], types[:300])
    confidence = oracle.predict_proba(embedding[300:]).max(axis=1)
    expected = np.where(confidence < 0.7, "none", oracle.predict(embedding[300:]))
    assert set(expected) == {"B", "T", "none"}
    labeled = anndata.read_h5ad("labeled.h5ad").obs
    assert list(labeled["cell_type"].astype(object).fillna("none")) == list(expected)
    assert list(labeled["cell_type_confidence"]) == pytest.approx(confidence)

    guide.follow("Check the reference first")
    folds = PredefinedSplit(donors[:300])
    expected = cross_val_predict(oracle, embedding[:300], types[:300], cv=folds)
    assert list(guide.names["check"].predictions["predicted"]) == list(expected)

    guide.follow("Use the genes")
    oracle = KNeighborsClassifier(15, metric="cosine").fit(genes[:300, 2:], types[:300])
    predicted = pd.read_csv("transfer/predictions.csv")["predicted"]
    assert list(predicted) == list(oracle.predict(genes[300:, 2:]))
