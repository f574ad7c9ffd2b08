"""How the kernels are compiled."""

import contextlib
import sys
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba import njit
from numba.core import event

_SOURCES_DIGEST = zlib.crc32(b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """numba's ``njit``, with a cache on disk if there is a folder that can be written to."""

    def compile_later(function: Callable[..., Any]) -> Any:
        # numba looks only at the kernel's own file, and would run old subroutines after an upgrade. This name is in its key.
        function.__qualname__ += f"_{_SOURCES_DIGEST:08x}"
        compiled = njit(no_cfunc_wrapper=True, **options)(function)
        with contextlib.suppress(RuntimeError):
            compiled.enable_caching()
        return compiled

    return compile_later


def subroutine(function: Callable[..., Any]) -> Any:
    """For a function that only kernels may call. With no entry from Python and no cache of its own, it compiles sooner."""
    return njit(no_cpython_wrapper=True, no_cfunc_wrapper=True)(function)


def inlined(function: Callable[..., Any]) -> Any:
    """For a subroutine with one caller. Otherwise it would be optimised twice: by itself, and again as a part of that."""
    return njit(inline="always")(function)


def announcing(what: str) -> contextlib.AbstractContextManager:
    """Say so, once, if a kernel is compiled in this context and not read from the cache."""
    return event.install_listener("numba:compile", _Announcer(what))


class _Announcer(event.Listener):
    def __init__(self, what: str) -> None:
        self._line = f"sb3-novelty: Compiling {what} for this machine, which takes about 15 seconds the first time.\n"

    def on_start(self, _event: event.Event) -> None:
        print(self._line, end="", file=sys.stderr, flush=True)
        self._line = ""

    def on_end(self, _event: event.Event) -> None:
        """Nothing more is said."""
