"""The decorators that compile kernels, and the folder in which compiled code is cached."""

import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
import numpy as np
import platformdirs
from numba.core import event

from knndist.kernels.numba_internals import NO_REFCOUNTS, cache_in, get_host_cpu_features

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger(__name__)


@cache
def cpu_features() -> frozenset[str]:
    """Return the CPU features that Numba compiles for, after its environment variables."""
    flags = numba.config.CPU_FEATURES
    if flags is None:
        flags = get_host_cpu_features()
        # LLVM does not report Arm's dot product instructions on Linux, but NumPy does.
        if "ASIMDDP" in np.show_config("dicts")["SIMD Extensions"].get("found", ()):
            flags += ",+dotprod"
    return frozenset(flag[1:] for flag in flags.split(",") if flag.startswith("+"))


@cache
def cache_folder() -> Path:
    """Return the folder that holds the kernels compiled from this source for this CPU.

    Its name covers every file of the package, because a kernel inlines code from other files.
    """
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    build = repr((sources, sorted(cpu_features()), numba.__version__))
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("knndist")
    return Path(root) / hashlib.sha256(build.encode()).hexdigest()[:16]


def _compile(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    cache_in(cache_folder, dispatcher)
    return cast("Callable[P, R]", dispatcher)


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile with strict IEEE arithmetic, which gives the same bits on every CPU."""
    return _compile(function)


def compiled_in_any_order(function: Callable[P, R]) -> Callable[P, R]:
    """Compile with sums reordered so that they vectorize. Use it only for bounds."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """Compile a helper that only other compiled functions call, and that allocates nothing.

    It counts no references, so it must not return an array.
    """
    return cast("Callable[P, R]", _helper(function))


_helper = partial(
    numba.njit, error_model="numpy", forceinline=True, no_cpython_wrapper=True, **NO_REFCOUNTS
)


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Logs once that kernels are being compiled, which explains a slow start."""

    said = False

    def on_start(self, happening: Any) -> None:
        ours = happening.data["dispatcher"].py_func.__module__.startswith(__package__)
        if ours and not self.said:
            self.said = True
            log.info("Compiling kernels for this CPU. Later runs reuse them.")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _CompileNotice())
