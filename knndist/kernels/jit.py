"""One place for Numba's options, and for where compiled code is kept."""

import hashlib
import logging
import os
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any, ParamSpec, TypeVar, cast

import numba
import platformdirs
from llvmlite import binding
from numba.core import event

P = ParamSpec("P")
R = TypeVar("R")

log = logging.getLogger(__name__)


@cache
def cpu_features() -> frozenset[str]:
    """What the compiler may use here; NUMBA_CPU_NAME=generic or NUMBA_CPU_FEATURES narrows it."""
    flags = numba.config.CPU_FEATURES
    if flags is None:
        flags = binding.get_host_cpu_features().flatten()
    return frozenset(flag[1:] for flag in flags.split(",") if flag.startswith("+"))


@cache
def cache_folder() -> Path:
    """A folder for this source on this CPU.

    Numba's own cache misses an edited callee in another file, and unlike CPUs that share a home
    folder would race for its file names.
    """
    sources = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))]
    build = repr((sources, __file__, sorted(cpu_features()), numba.__version__))
    root = os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("knndist")
    return Path(root) / hashlib.sha256(build.encode()).hexdigest()[:16]


def _compile(function: Callable[P, R], **options: Any) -> Callable[P, R]:
    dispatcher = numba.njit(nogil=True, error_model="numpy", **options)(function)
    elsewhere, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(cache_folder())
    try:
        dispatcher.enable_caching()
    except RuntimeError:
        log.debug("nowhere to keep %s: it is compiled in each process", function.__name__)
    finally:
        numba.config.CACHE_DIR = elsewhere
    return cast("Callable[P, R]", dispatcher)


def compiled(function: Callable[P, R]) -> Callable[P, R]:
    """Compile with strict IEEE arithmetic: the same bits on every CPU."""
    return _compile(function)


def compiled_in_any_order(function: Callable[P, R]) -> Callable[P, R]:
    """Let sums be reordered, so that they vectorise. Only for bounds that allow for it."""
    return _compile(function, fastmath={"reassoc", "contract", "nsz"})


def inlined(function: Callable[P, R]) -> Callable[P, R]:
    """A helper of compiled functions, which Python never calls."""
    return cast("Callable[P, R]", _helper(function))


_helper = partial(
    numba.njit, error_model="numpy", forceinline=True, no_cpython_wrapper=True, _nrt=False
)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Says once why this run is slow to start."""

    said = False

    def on_start(self, happening: Any) -> None:
        ours = happening.data["dispatcher"].py_func.__module__.startswith(__package__)
        if ours and not self.said:
            self.said = True
            log.info("Compiling kernels for this CPU. Later runs reuse them.")

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Announcer())
