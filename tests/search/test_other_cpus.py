"""The same source, compiled for less than this CPU has."""

import os
import subprocess
import sys

import numpy as np
import pytest

from knndist.kernels.jit import cpu_features
from tests import oracle

SEARCH = """
import numpy as np
from knndist.search.filters import backends
from knndist.metrics import registry
from knndist.search.scan import SearchParams
from knndist.rows.metadata import RowMetadata
from knndist.search.chunk_pair import search

rows = np.load("rows.npy")
for name in ("euclidean", "manhattan", "jaccard"):
    sides = rows[:40], RowMetadata("", range(40)), rows[40:], RowMetadata("", range(700))
    params = SearchParams(20, registry.named(name))
    np.save(name, search(*sides, None, params=params, block_rows=300))
print(*backends.available())
"""


@pytest.mark.parametrize(
    ("settings", "kernels"),
    [
        ({"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}, "float"),
        ({"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2"}, "avx2 float"),
        ({"NUMBA_ENABLE_AVX": "0"}, "float"),
    ],
)
def test_another_cpu_gives_the_oracles_bits(tmp_path, settings, kernels):
    if "avx2" in kernels and "avx2" not in cpu_features():
        pytest.skip("this CPU has no AVX2")
    rows = np.random.default_rng(0).standard_normal((740, 150), np.float32).clip(0)
    np.save(tmp_path / "rows.npy", rows)
    narrowed = os.environ | settings
    narrowed.pop("KNNDIST_KERNEL", None)
    command = [sys.executable, "-c", SEARCH]
    assert subprocess.check_output(command, cwd=tmp_path, env=narrowed, text=True) == f"{kernels}\n"
    for name in ("euclidean", "manhattan", "jaccard"):
        found = np.load(tmp_path / f"{name}.npy")
        distances, indices = oracle.neighbors(rows[40:], rows[:40], 20, name)
        np.testing.assert_array_equal(found["distance"], distances)
        np.testing.assert_array_equal(found["row"], indices)
