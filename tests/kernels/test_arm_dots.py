"""These run on Arm, and under emulation in .ci/arm."""

import os

import pytest

from knndist.kernels import arm_dots
from knndist.search.filters import backends

pytestmark = pytest.mark.skipif(
    "dotprod" not in backends.available() and not os.environ.get("QEMU_CPU"),
    reason="this CPU lacks Arm's dot product instructions",
)


def test_the_trial_chooses_the_kernel():
    expected = ["dotprod", "float"] if arm_dots.is_faster_than_floats() else ["float"]
    assert [kernel.name for kernel in backends.for_products()] == expected


@pytest.mark.parametrize(
    ("is_faster", "forced", "first"),
    [(True, "", "dotprod"), (False, "", "float"), (False, "dotprod", "dotprod")],
)
def test_a_forced_kernel_overrides_the_trial(monkeypatch, is_faster, forced, first):
    monkeypatch.setattr(arm_dots, "is_faster_than_floats", lambda: is_faster)
    monkeypatch.setenv("KNNDIST_KERNEL", forced)
    assert backends.for_products()[0].name == first
