"""The data sets of the benchmarks. Real ones come from where users get them."""

import gzip
import os
from pathlib import Path

import numpy as np

FASHION = Path(os.environ.get("KNNDIST_FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


def fashion_mnist():
    """train, its labels, test, its labels; from Debian's dataset-fashion-mnist."""

    def read(name, header):
        content = gzip.decompress((FASHION / f"{name}-ubyte.gz").read_bytes())
        return np.frombuffer(content, np.uint8, offset=header).copy()

    return tuple(
        array
        for part in ("train", "t10k")
        for array in (
            read(f"{part}-images-idx3", 16).reshape(-1, 784),
            read(f"{part}-labels-idx1", 8),
        )
    )


def gaussian(train_rows, test_rows, width, seed=0):
    random = np.random.default_rng(seed)
    return tuple(random.standard_normal((n, width), np.float32) for n in (train_rows, test_rows))
