"""The VNNI kernel on a CPU without VNNI, with its one special instruction written out."""

import numpy as np
import pytest
from llvmlite import ir

from knndist.kernels import dots
from knndist.kernels.vectors import I8, I32, WIDE, reinterpret, shuffle
from knndist.search.filters import backends, bound_filter
from tests import oracle
from tests.support.searching import assert_same, candidates, force_index

pytestmark = pytest.mark.skipif("vnni" in backends.available(), reason="the other tests run it")


def add_quads(builder, sums, unsigned, signed):
    ints = ir.VectorType(I32, 4 * WIDE)
    left = builder.zext(reinterpret(builder, unsigned, I8), ints)
    products = builder.mul(left, builder.sext(reinterpret(builder, signed, I8), ints))
    for first in range(4):
        sums = builder.add(sums, shuffle(builder, products, range(first, 4 * WIDE, 4)))
    return sums


@pytest.mark.parametrize("width", [3, 31, 300])
@pytest.mark.parametrize("levels", [0, 1, 2])
def test_the_vnni_layout_gives_the_oracles_bits(monkeypatch, width, levels):
    monkeypatch.setattr(dots, "add_quads", add_quads)
    for module in (backends, bound_filter):
        monkeypatch.setattr(module, "for_products", lambda: [backends.VNNI])
    if levels:
        force_index(monkeypatch, cell_rows=70, levels=levels)
    random, news = np.random.default_rng(0), []
    rows = random.random((1000, 3)) @ random.standard_normal((3, width))
    expected = oracle.neighbors(rows[50:], rows[:50], 5)
    for bound in (None, expected[0][:, -1]):
        watcher = lambda *told: news.append(told[-1])  # noqa: E731
        assert_same(candidates(rows[50:], rows[:50], 5, bound=bound, watcher=watcher), expected)
    assert set(news) == {"vnni"}
