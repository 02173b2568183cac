"""The two sides of a pair lay memory out alike, whatever came before, and other pairs otherwise."""

import json
import platform
import subprocess
import sys
from pathlib import Path

import pytest

from flopwatch.gate.stack import call_with_stack_at, stack_offset

SIDE = """
import builtins, ctypes, importlib, json, pathlib, random, sys, warnings
from flopwatch.gate.heap import Heap

clutter = random.Random(sys.argv[1])
kept = [bytearray(clutter.randrange(600, 50_000)) for _ in range(300)][::2]
sys.path.insert(0, ".")
plain, offsets = builtins.__import__, []
for seed in range(12):
    heap = Heap(seed)
    heap.follow_imports(pathlib.Path.cwd())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        blocks = importlib.import_module("mine").blocks
    heap.leave_imports()
    del sys.modules["mine"], sys.modules["outdated"]
    assert builtins.__import__ is plain
    assert [pathlib.Path(each.filename).name for each in caught] == ["mine.py"]
    offsets.append([ctypes.addressof(ctypes.c_char.from_buffer(b)) % 4096 for b in blocks])
print(json.dumps(offsets))
"""
MODULE = """
unused = {padding!r}
import outdated
blocks = [bytearray(size) for size in (2000, 18_432, 100_000)]
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="another allocator")
def test_a_modules_arrays_lie_alike_in_spite_of_an_edit(tmp_path):
    (tmp_path / "outdated.py").write_text("import warnings\nwarnings.warn('old', stacklevel=2)")
    sides = []
    for padding in ("x", "x" * 1234):
        (tmp_path / "mine.py").write_text(MODULE.format(padding=padding))
        command = [sys.executable, "-B", "-c", SIDE, padding]
        sides.append(json.loads(subprocess.check_output(command, cwd=tmp_path)))
    old, new = sides
    assert sum(a == b for a, b in zip(old, new, strict=True)) >= 10
    for offsets in zip(*old, strict=True):
        assert len({offset % 64 for offset in offsets}) >= 3


@pytest.mark.skipif(not Path("/proc/thread-self/syscall").exists(), reason="offsets are unknown")
def test_the_stack_starts_where_the_seed_says():
    def offsets():
        return [call_with_stack_at(seed, stack_offset) // 16 for seed in (0, 1, 2, 3, 255, 263)]

    assert offsets() == call_with_stack_at(77, offsets) == [0, 1, 2, 3, 255, 7]


def test_an_exception_passes_through_the_moved_stack():
    with pytest.raises(SystemExit, match="why"):
        call_with_stack_at(1, lambda: sys.exit("why"))
