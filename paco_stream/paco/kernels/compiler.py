"""The decorators that compile kernels, and the folder that caches them."""

import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy"}
# Without numba's runtime, passing an array costs no atomic reference count.
_HELPER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}


def _cache_folder() -> str | None:
    """A writable folder named after the source of all kernels: numba only notices changes to a kernel's own file."""
    source = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    root = os.environ.get("NUMBA_CACHE_DIR") or os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    try:
        folder = Path(root).expanduser() / "paco-stream" / hashlib.sha256(source).hexdigest()[:16]
        folder.mkdir(parents=True, exist_ok=True)
    except (OSError, RuntimeError):
        return None
    return str(folder) if os.access(folder, os.W_OK) else None


CACHE = _cache_folder()


def kernel(function: Function) -> Function:
    """Compile a function that releases the GIL, and cache it on disk where that is possible."""
    # numba reads this setting when it decorates; restoring it leaves the caller's own kernels alone.
    previous, numba.config.CACHE_DIR = numba.config.CACHE_DIR, CACHE
    try:
        return cast(Function, numba.njit(cache=CACHE is not None, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = previous


def helper(function: Function) -> Function:
    """Compile a function that only kernels call. It cannot make arrays."""
    return cast(Function, numba.njit(**_HELPER_OPTIONS)(function))


def inlined(function: Function) -> Function:
    """A helper that always becomes part of its caller, so that they share constants and registers."""
    return cast(Function, numba.njit(forceinline=True, **_HELPER_OPTIONS)(function))


@inlined
def _nothing(*_: Any) -> None:
    pass


def unrolled(step: Callable[..., None], count: int) -> Callable[..., None]:
    """Calls the inlined step(n, …) for each n in range(count), with no loop: LLVM would keep one with a long body."""
    before, last = unrolled(step, count - 1) if count > 1 else _nothing, count - 1

    def steps(*arguments: Any) -> None:
        before(*arguments)
        step(last, *arguments)

    return inlined(steps)
