"""The speed table: python -m benchmarks [WORD ...] [-WORD ...]

A WORD picks the parts whose names contain it, and -WORD leaves them out. The parts are the table's
rows, such as Gaussian, Fitted, Projection, "Graph of SIFT" and "Whole job from Zarr", and also AVX2
and Tenfold.
"""

import os
import subprocess
import sys
from statistics import geometric_mean

from benchmarks import graphs, peak, projection, search, whole_job
from benchmarks.table import HEADING
from benchmarks.timing import cpu_name
from knndist.kernels.jit import cpu_features
from knndist.runs.warm_up import compile_kernels

REAL = ("Fashion-MNIST", "GloVe", "MiniLM", "SIFT")
AVX2_ALONE = {
    "NUMBA_CPU_NAME": "haswell",
    "NUMBA_CPU_FEATURES": "+avx2,+fma,+bmi2,+popcnt",
    "OPENBLAS_CORETYPE": "Haswell",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "FAISS_OPT_LEVEL": "avx2",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
}
"""Libraries read these as they load, so that part runs in a process of its own."""

NARROWED = """
from benchmarks import search
for case in search.CASES:
    if case.name == "Gaussian":
        print(search.measure(case)._replace(work="Gaussian, AVX2 alone", target=2), flush=True)
"""


def is_wanted(name):
    picked = [word for word in sys.argv[1:] if not word.startswith("-")] or [""]
    left_out = [word[1:] for word in sys.argv[1:] if word.startswith("-")]
    return any(word in name for word in picked) and not any(word in name for word in left_out)


def shown(lines):
    for line in lines:
        print(line, flush=True)
        yield line


def main():
    compile_kernels()
    print(f"{cpu_name()}\n\n{HEADING}", flush=True)
    lines = list(shown(search.measure(case) for case in search.CASES if is_wanted(case.name)))
    if is_wanted("AVX2") and "avx512f" in cpu_features():
        subprocess.run([sys.executable, "-c", NARROWED], env=os.environ | AVX2_ALONE, check=True)
    if is_wanted("Fitted model"):
        lines += shown([search.fitted()])
    if is_wanted("Projection"):
        lines += shown(projection.lines())
    for part in (graphs, whole_job):
        lines += shown(part.lines(is_wanted))

    if len(real := [line.ratio for line in lines if line.work in REAL]) == len(REAL):
        print(f"\nReal dense data, geometric mean: {geometric_mean(real):.1f}x; target 12x.")
    if (gaussian := [line for line in lines if line.work == "Gaussian"]) and peak.has_int8():
        most = peak.int8()
        shares = " and ".join(f"{100 * line.rate / most:.0f} %" for line in gaussian)
        print(f"Gaussian: {shares} of the int8 peak, {most / 1e9:.0f} GMAC/s; target 75 %.")
        print(f"NumPy's float32 product alone: {peak.float32() / 1e9:.0f} GMAC/s.")


main()
