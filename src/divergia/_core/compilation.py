"""The two decorators behind all compiled code: `kernel` for loops, `formula` for mathematics."""

import ast
import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

from numba import njit
from numba.core.caching import FunctionCache
from numba.extending import register_jitable

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])

_SOURCES = Path(__file__).parents[2]

# Reassociation lets sums vectorise. The other fast-math flags assume that inf is never an answer.
LOOP_OPTIONS = {"error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}}
# A formula's order of operations is what keeps it accurate, so it is never reassociated.
FORMULA_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "forceinline": True}


def kernel(function: FunctionT) -> FunctionT:
    """Compile a loop on its first call, free of the GIL, and keep it in the disk cache.

    The cache follows imports: editing any divergia module that the kernel's file imports,
    directly or not, recompiles it. So that file must import every formula that the kernel reaches.
    """
    dispatcher = njit(nogil=True, no_cfunc_wrapper=True, **LOOP_OPTIONS)(function)
    # With no writable cache folder Numba raises; such an install compiles in each process.
    with suppress(RuntimeError):
        dispatcher._cache = _SourceKeyedCache(function)
    return cast(FunctionT, dispatcher)


def formula(function: FunctionT) -> FunctionT:
    """Leave `function` as plain Python, and let kernels inline it.

    Written as `f(xp, ...)`, it runs on NumPy, on torch and, with `xp=scalar`, in a kernel.
    """
    return cast(FunctionT, register_jitable(**FORMULA_OPTIONS)(function))


def loop(function: FunctionT) -> FunctionT:
    """Declare a loop that only kernels call. It compiles sooner than a kernel of its own."""
    return cast(FunctionT, register_jitable(**LOOP_OPTIONS)(function))


class _SourceKeyedCache(FunctionCache):  # type: ignore[misc]
    """Numba watches a kernel's own file only, and would serve stale inlined formulas."""

    def _index_key(self, sig: Any, codegen: Any) -> Any:
        return super()._index_key(sig, codegen), _digest(self._py_func.__module__)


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
    for node in ast.parse(source).body:
        if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("divergia."):
            imported += [str(node.module), *(f"{node.module}.{item.name}" for item in node.names)]
    return source, imported
