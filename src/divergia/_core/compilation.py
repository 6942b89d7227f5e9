"""The decorators behind all compiled code: `kernel` for loops, `formula` for mathematics."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from llvmlite import ir
from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.extending import intrinsic, register_jitable

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_SOURCES = Path(__file__).parents[2]
# Parsing the modules would add to the start of every process.
_IMPORT = re.compile(r"^from (divergia\.\S+) import (\([^)]*\)|.*)", re.MULTILINE)

# Reassociation lets sums vectorise. The other fast-math flags assume that inf is never an answer.
LOOP_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
# A formula's order of operations is what keeps it accurate, so it is never reassociated.
FORMULA_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}

# A child forked while another thread compiles would wait for that thread's lock for ever.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


def kernel(function: FunctionT) -> FunctionT:
    """Compile a loop on its first call, free of the GIL, and keep it in the disk cache.

    The cache follows imports: editing any divergia module that the kernel's file imports,
    directly or not, recompiles it. So that file must import every formula that the kernel reaches.
    """
    return _cached(function, njit(nogil=True, no_cfunc_wrapper=True, **LOOP_OPTIONS)(function))


def lean_kernel(function: FunctionT) -> FunctionT:
    """Compile a `kernel` that allocates nothing, so that taking a row of an array costs nothing.

    Otherwise each view counts its references atomically, which outweighs the work on a short row.
    """
    options = {"nogil": True, "no_cfunc_wrapper": True, "_nrt": False, **LOOP_OPTIONS}
    return _cached(function, njit(**options)(function))


def view(function: FunctionT) -> FunctionT:
    """Declare a helper that returns a view of an array, which a `lean_kernel` must inline."""
    return cast(FunctionT, njit(inline="always")(function))


def formula(function: FunctionT) -> FunctionT:
    """Leave `function` as plain Python, and let kernels inline it.

    Written as `f(xp, ...)`, it runs on NumPy, on torch and, with `xp=scalar`, in a kernel.
    """
    return cast(FunctionT, register_jitable(**FORMULA_OPTIONS)(function))


def loop(function: FunctionT) -> FunctionT:
    """Declare a loop that only kernels call. It compiles sooner than a kernel of its own."""
    return cast(FunctionT, register_jitable(**LOOP_OPTIONS)(function))


def instruction(function: Any) -> Any:
    """Declare a Numba intrinsic, whose calls have other arguments than its definition."""
    return intrinsic(function)


def emit_splat(builder: Any, value: Any, width: int) -> Any:
    """Emit, inside an `instruction`, a vector that repeats `value` in every lane."""
    index = ir.IntType(32)
    lone = builder.insert_element(ir.VectorType(value.type, width)(None), value, index(0))
    return builder.shuffle_vector(lone, lone, ir.VectorType(index, width)(None))


def _cached(function: FunctionT, dispatcher: Any) -> FunctionT:
    # With no writable cache folder Numba raises; such an install compiles in each process.
    with suppress(RuntimeError):
        dispatcher._cache = _SourceKeyedCache(function)
    return cast(FunctionT, dispatcher)


class _SourceKeyedCache(FunctionCache):  # type: ignore[misc]
    """Numba watches a kernel's own file only, and would serve stale inlined formulas."""

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        self._select_file(sig)
        return super().load_overload(sig, target_context)

    def save_overload(self, sig: Any, data: Any) -> None:
        self._select_file(sig)
        # A full disk must not fail a call whose code is already compiled.
        with suppress(OSError):
            super().save_overload(sig, data)

    def _select_file(self, sig: Any) -> None:
        # With a file for each signature, processes that compile at once cannot mix theirs up.
        name = f"{self._impl.filename_base}-{hashlib.sha256(str(sig).encode()).hexdigest()[:12]}"
        self._cache_file = IndexDataCacheFile(self._cache_path, name, source_stamp=None)
        # The version is read first, so a stale index is never unpickled against new classes.
        self._cache_file._version += _digest(self._py_func.__module__)


@cache
def _digest(module: str) -> str:
    """Hash the source of `module` and of every divergia module that it imports."""
    sources: dict[str, bytes] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name not in sources:
            sources[name], imported = _read_module(name)
            pending.extend(imported)
    return hashlib.sha256(b"".join(sources[name] for name in sorted(sources))).hexdigest()


@cache
def _read_module(name: str) -> tuple[bytes, list[str]]:
    """Return a module's source and the names that it imports from divergia."""
    stem = _SOURCES.joinpath(*name.split("."))
    path = stem / "__init__.py" if stem.is_dir() else stem.with_suffix(".py")
    if not path.is_file():
        return b"", []
    source = path.read_bytes()
    imported = []
    for module, names in _IMPORT.findall(source.decode()):
        imported += [module, *(f"{module}.{name}" for name in re.findall(r"\w+", names))]
    return source, imported
