"""Everything that knndist uses of Numba's private interface.

pyproject.toml puts an upper bound on Numba for the sake of this module.
"""

import hashlib
import logging
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba.core import cgutils
from numba.core.caching import NullCache
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompileResult
from numba.core.runtime import rtsys
from numba.core.serialize import dumps
from numba.cpython.unsafe.numbers import trailing_zeros

__all__ = ["NO_REFCOUNTS", "cache_in", "cgutils", "get_host_cpu_features", "trailing_zeros"]

log = logging.getLogger(__name__)

NO_REFCOUNTS = {"_nrt": False}
"""Options for a function that allocates nothing, so that slicing an array is free."""


def cache_in(folder: Callable[[], Path], dispatcher: Any) -> None:
    """Keep the compiled versions of a Numba function in `folder()`."""
    dispatcher._cache = _CheckedCache(folder, dispatcher.py_func)


class _CheckedCache(NullCache):  # type: ignore[misc]
    """One file with a checksum for each signature. A file that fails is compiled again.

    Numba's own cache raises on a damaged file or a full disk, and runs damaged machine code.
    """

    def __init__(self, folder: Callable[[], Path], function: Callable[..., Any]) -> None:
        self._folder, self._name = folder, f"{function.__module__}.{function.__qualname__}"

    def _path(self, signature: Any, codegen: Any) -> Path:
        key = repr((tuple(map(str, signature)), codegen.magic_tuple(), sys.version))
        return self._folder() / f"{self._name}-{hashlib.sha256(key.encode()).hexdigest()[:16]}"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            content = self._path(signature, context.codegen()).read_bytes()
        except OSError:
            return None
        checksum, payload = content[:32], content[32:]
        if hashlib.sha256(payload).digest() != checksum:
            return None
        # Numba would refresh the whole context here, which imports all of its compiler.
        rtsys.initialize(context)
        return CompileResult._rebuild(context, *pickle.loads(payload))

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.has_dynamic_globals:
            return  # The code holds addresses that are valid only in this process.
        path, payload = self._path(signature, result.codegen), dumps(result._reduce())
        partial = path.with_name(uuid.uuid4().hex)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(hashlib.sha256(payload).digest() + payload)
            partial.replace(path)
        except OSError as error:
            log.debug("%s is not cached, so each process compiles it: %s", self._name, error)
            with suppress(OSError):
                partial.unlink()
