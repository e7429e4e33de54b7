"""Which reader takes a source."""

import numpy as np

from knndist.readers import sources
from knndist.readers.batch import Batch, Batches, Request
from knndist.schema import Schema, find_column


def read(request: Request) -> Batches:
    import pyarrow.csv

    with sources.opened(sources.resolved(request.source)) as file:
        table = pyarrow.csv.read_csv(file, pyarrow.csv.ReadOptions(autogenerate_column_names=True))
    values = table.combine_chunks().to_batches()[0].to_tensor().to_numpy()
    names = [str(place + 1) for place in range(values.shape[1])]
    asked = "last" if request.source == sources.DIGITS else request.job.input.label
    label = find_column(asked, names) if asked else None
    if label is None:
        yield Batch(values)
        return Schema(names=tuple(names))
    features = np.delete(values, label, axis=1)
    small = features.astype(np.uint8)
    yield Batch(
        small if (small == features).all() else features, {"label": values[:, label].astype(str)}
    )
    return Schema(roles={"label": names.pop(label)}, names=tuple(names))


def read_labels(url: str) -> list[str]:
    with sources.opened(url) as file:
        return file.read().decode().split()
