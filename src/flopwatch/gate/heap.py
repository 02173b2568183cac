"""Within a side's process: lays the heap out at random, and alike on both sides of a pair.

An array's offset in a cache line, and the free blocks that `malloc` has to choose from, can each
change a time by a fifth. Left alone, an edit would move them in the same way in every pair, and
pass for a change of speed. Drawn for each side on its own, they would hide a real change.
"""

import builtins
import ctypes
import random
import sys
import threading
from collections import deque
from pathlib import Path
from typing import Any

_PAGE = 4096
_SMALLEST, _LARGEST = 1040, 2**16  # glibc caches smaller blocks, and maps much larger ones
_MOST_FILLERS = 2**16  # of each size, in case another allocator has replaced glibc's
_HOLES = 48
_DEEPEST_IMPORT = 2  # the benchmarks' files, and the modules that they import themselves


class Heap:
    def __init__(self, seed: int) -> None:
        self._seed, self._libc = seed, ctypes.PyDLL(None)
        self._libc.malloc.restype = ctypes.c_size_t
        self._libc.malloc.argtypes = self._libc.free.argtypes = [ctypes.c_size_t]
        self._is_glibc = hasattr(self._libc, "gnu_get_libc_version")
        self._held: deque[int] = deque()  # a list would leave holes of its own as it grew
        self._random = random.Random()  # and so would one of these for each shuffle
        self._plain_import = builtins.__import__
        self._root, self._importer, self._depth = "", "", 0

    def shuffle(self, occasion: str) -> None:
        """Replace the heap's holes by ones that depend only on the seed and the occasion.

        Later blocks come from those, or from the heap's end, whose offset is drawn too.
        """
        libc, held, draw = self._libc, self._held, self._random.random
        self._random.seed(f"{self._seed} {occasion}")
        while held:
            libc.free(held.pop())
        if self._is_glibc:
            self._fill_holes()
        holes: deque[int] = deque()
        for blocks in (holes, held) * _HOLES:
            blocks.append(libc.malloc(int(_SMALLEST * (_LARGEST / _SMALLEST) ** draw() ** 2)))
        for hole in holes:
            libc.free(hole)

    def _fill_holes(self) -> None:
        """Fill the free blocks, so that the next is at the heap's end, at a fixed page offset."""
        libc, held = self._libc, self._held
        libc.sbrk.restype, libc.sbrk.argtypes = ctypes.c_size_t, [ctypes.c_ssize_t]
        end = libc.sbrk(0)
        for size in (_LARGEST, 2 * _PAGE, _SMALLEST):
            for _ in range(_MOST_FILLERS):
                held.append(libc.malloc(size))
                if held[-1] >= end:
                    break
        held.append(libc.malloc(_PAGE + -held[-1] % _PAGE))

    def follow_imports(self, root: Path) -> None:
        """Shuffle after the imports of the modules in `root`, for the arrays that those make."""
        self._root, builtins.__import__ = f"{root}/", self._import

    def leave_imports(self) -> None:
        """Stop following them, since timed code may import too."""
        self._root = ""
        if builtins.__import__ == self._import:
            builtins.__import__ = self._plain_import

    def _import(self, name: str, *args: Any, **kwargs: Any) -> Any:
        scope = args[0] if args[1:] and args[0] is args[1] else None  # at the top of a module
        file = str(scope.get("__file__")) if scope and self._root else ""
        is_ours = file and file.startswith(self._root) and self._depth < _DEEPEST_IMPORT
        if not is_ours or threading.current_thread() is not threading.main_thread():
            return self._plain_import(name, *args, **kwargs)
        loaded = len(sys.modules)
        self._depth += 1
        try:
            return self._plain_import(name, *args, **kwargs)
        finally:
            self._depth -= 1
            if len(sys.modules) > loaded or file != self._importer:
                self._importer = file
                self.shuffle(file.removeprefix(self._root))

    # A warning that a module gives its importer skips frames of such a name, and so skips this one.
    _import.__code__ = _import.__code__.replace(co_filename="<importlib._bootstrap, by flopwatch>")
