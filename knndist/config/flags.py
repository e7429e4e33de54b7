"""The everyday flags. Python callers give them as keywords."""

JOB_KEYS = {
    "--out": "out",
    "--label": "input.label",
    "--id": "input.id",
    "--ignore": "input.ignore",
    "--features": "input.features",
    "--text": "input.text",
    "-k": "search.k",
    "--radius": "search.radius",
    "--metric": "search.metric",
    "--scale": "features.scale",
    "--positive": "vote.positive",
    "--weights": "vote.weights",
    "--threshold": "vote.threshold",
    "--max-false-alarm": "vote.threshold",
    "--train-chunk": "chunks.train",
    "--test-chunk": "chunks.test",
}
"""The job key that each flag sets."""
