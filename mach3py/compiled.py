"""The compile options of every kernel, and their cache.

Kernels allocate nothing and raise nothing, so they are compiled without reference counting; they report trouble
with NaN. They release the GIL, which lets chains run in threads.
"""

import re
import shutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any, TypeVar

import numba
from numpy.typing import NDArray

from mach3py.caches import section
from mach3py.files import PACKAGE, digest, locked

Function = TypeVar("Function", bound=Callable[..., Any])

# Without "nnan" and "ninf": NaN and infinity carry meaning here.
_REORDER = {"contract", "reassoc", "nsz"}
_OPTIONS = {"error_model": "numpy", "nogil": True, "_nrt": False}


def _inner(function: Function, **options: Any) -> Function:
    dispatcher = numba.njit(**_OPTIONS, no_cpython_wrapper=True, no_cfunc_wrapper=True, **options)(function)
    resolve = dispatcher.get_call_template
    # Numba would compile the function again for every literal that a caller passes.
    dispatcher.get_call_template = lambda args, kws: resolve(tuple(map(numba.types.unliteral, args)), kws)
    return dispatcher


def kernel(function: Function) -> Function:
    """Compile a function for other kernels to call. It rounds exactly as written."""
    return _inner(function, fastmath=False)


def vector_kernel(function: Function) -> Function:
    """A kernel whose sums and products may be reordered, so that its loops vectorise."""
    return _inner(function, fastmath=_REORDER)


def inline(function: Function) -> Function:
    """A scalar formula, merged into the loops that call it."""
    return _inner(function, fastmath={"contract"}, forceinline=True)


def view(function: Function) -> Function:
    """A function that returns part of an array. Without reference counts, it must be pasted into its callers."""
    return _inner(function, inline="always")


class Entry:
    """A kernel that Python calls: one signature, compiled on first use and cached on disk."""

    def __init__(self, function: Callable[..., Any], signature: Any) -> None:
        self._function, self._signature = function, signature

    @cached_property
    def dispatcher(self) -> Any:
        """The compiled function."""
        dispatcher = numba.njit(**_OPTIONS)(self._function)
        with numba.core.compiler_lock.global_compiler_lock:
            with suppress(OSError), section("compiled", self._key()) as folder:
                self._load_or_compile(dispatcher, folder)
            if not dispatcher.signatures:  # the cache cannot be used
                dispatcher = numba.njit(self._signature, **_OPTIONS)(self._function)
        dispatcher.disable_compile()
        return dispatcher

    def _key(self) -> str:
        """All that numba would tell entries apart by, so that a folder holds one and is written once."""
        function, source = self._function, Path(self._function.__code__.co_filename)
        cpu = numba.core.registry.cpu_target.target_context.codegen().magic_tuple()
        place = str(source), source.stat().st_mtime, function.__qualname__
        return digest(source_digest(function.__module__), repr((place, cpu, sys.version_info)))

    def _load_or_compile(self, dispatcher: Any, folder: Path) -> None:
        """Of processes that start at once, one compiles and the others wait. Damaged code is compiled again."""

        def build() -> None:
            usual, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(folder / "code")
            try:
                dispatcher.enable_caching()
            finally:
                numba.config.CACHE_DIR = usual
            dispatcher.compile(self._signature)

        def seal() -> Path:
            return folder / f"whole-{digest(*(path.read_bytes() for path in sorted(folder.glob('code/*/*.nb?'))))}"

        with locked(folder / "lock", shared=True):
            if seal().exists():
                return build()
        with locked(folder / "lock"):
            if not seal().exists():
                shutil.rmtree(folder / "code", ignore_errors=True)
                (folder / "code").mkdir(exist_ok=True)
                build()
                return seal().touch()
        build()

    def __call__(self, *arguments: Any) -> Any:
        return self.dispatcher(*arguments)


def entry(signature: Any) -> Callable[[Callable[..., Any]], Entry]:
    """Decorate a function as an `Entry`."""
    return lambda function: Entry(function, signature)


@cache
def source_digest(module: str) -> str:
    """A hash of a module and all that it imports from this package: numba alone misses edits to callees."""
    sources: dict[str, str] = {}
    waiting = [module]
    while waiting:
        name = waiting.pop()
        path = PACKAGE.parent / Path(*name.split(".")).with_suffix(".py")
        if name not in sources and path.is_file():
            sources[name] = path.read_text(encoding="utf-8")
            for parent, names in re.findall(r"^from (mach3py[\w.]*) import (.*)", sources[name], re.MULTILINE):
                waiting += [parent, *(f"{parent}.{child}" for child in re.findall(r"\w+", names))]
    return digest(numba.__version__, *(sources[name] for name in sorted(sources)))


@kernel
def copy(source: NDArray[Any], target: NDArray[Any]) -> None:
    """`target[:len(source)] = source`, which numba would do through a temporary."""
    for i in range(len(source)):
        target[i] = source[i]


@kernel
def fill(target: NDArray[Any], value: float) -> None:
    for i in range(len(target)):
        target[i] = value


@vector_kernel
def total(values: NDArray[Any]) -> float:
    result = 0.0
    for i in range(len(values)):
        result += values[i]
    return result


@vector_kernel
def dot(left: NDArray[Any], right: NDArray[Any]) -> float:
    result = 0.0
    for i in range(len(left)):
        result += left[i] * right[i]
    return result


@vector_kernel
def add_scaled(scale: float, source: NDArray[Any], target: NDArray[Any]) -> None:
    """`target += scale * source`."""
    for i in range(len(source)):
        target[i] += scale * source[i]
