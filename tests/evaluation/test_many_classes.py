"""Results above 5,000 classes, against scikit-learn."""

from collections import Counter

import numpy as np
import pytest
import zarr
from sklearn import metrics

from knndist.report.command import write_report
from knndist.report.summary import run_summary
from tests.support.voting import Jobs, stored


@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
def test_nothing_has_a_column_for_each_class(tmp_path):
    jobs, random, labels = Jobs(tmp_path), np.random.default_rng(0), np.arange(12_000) // 2
    truth = random.integers(0, 300, 1000)
    train = jobs.store(labels + random.normal(0, 0.2, 12_000), labels)
    test = jobs.store(truth + random.normal(0, 0.4, 1000), truth)
    result = jobs.run(train, test, 3, out="run")
    predicted = stored(result, "predicted")
    assert "confusion" not in result
    assert "probabilities" not in zarr.open_group(f"{result.out}/predictions.zarr", mode="r")
    assert result["macro"]["f_score"] == pytest.approx(
        metrics.f1_score(truth, predicted, average="macro")
    )

    confused = Counter((a, b) for a, b in zip(truth, predicted, strict=True) if a != b)
    listed = [(int(p["label"]), int(p["predicted"]), p["rows"]) for p in result["confused_pairs"]]
    assert listed == sorted(((*p, n) for p, n in confused.items()), key=lambda p: (-p[2], p))[:100]
    assert len(result["per_class"]) in (100, 101)
    hits = np.bincount(truth[truth == predicted], minlength=6000)
    assert stored(result, "per_class")[:, 0].tolist() == hits.tolist()

    around = labels[stored(result, "indices", "neighbors")].tolist()
    top = zip(stored(result, "top_classes"), stored(result, "top_probabilities"), strict=True)
    for neighbors, (classes, shares) in zip(around, top, strict=True):
        expected = [(label, votes / 3) for label, votes in Counter(neighbors).most_common()]
        assert list(zip(classes, shares, strict=True)) == [*expected, (-1, 0), (-1, 0)][:3]

    assert "Accuracy" in run_summary(dict(result), jobs.job(train, test, 3, out="run"))
    assert "report.html" in write_report(result.out, None)
