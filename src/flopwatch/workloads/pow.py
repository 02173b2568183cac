"""Bitcoin's proof of work: double SHA-256 of a random header, for each nonce in a range."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from flopwatch.backends._base import Buffer
from flopwatch.checking.arrays import ArraySpec, Data, Specs, on_host
from flopwatch.checking.bounds import CheckResult, wrong
from flopwatch.checking.host import Checker
from flopwatch.devices.device import Device
from flopwatch.devices.work import Work
from flopwatch.kernels.arrays import view
from flopwatch.kernels.crypto import nonces
from flopwatch.kernels.crypto.nonces import Search
from flopwatch.runner.axes import counts
from flopwatch.runner.workload import Workload
from flopwatch.workloads._crypto import RIGHT, fill, hash_implementations

_EXPECTED_HITS = 2**14  # at most; enough to show lost work, and few enough to check each one
_WINDOWS, _WINDOW = 64, 2**10
_DEVIATIONS, _LONGEST_GAP = 7, 36  # a right answer passes either less than once in a billion


def _search(data: Data, size: int) -> Search:
    """Make the search. The target does not affect the work, so it is as easy as suits the check."""
    odds = max(16, size // _EXPECTED_HITS)
    return Search(on_host(data.inputs[0].array).tobytes(), 2**256 // odds, 0, size)


def hashlib_hits(search: Search, candidates: Iterable[int]) -> list[int]:
    """The quickest plain loop: the header's first block is hashed once."""
    sha256, target = hashlib.sha256, search.target.to_bytes(32)
    resume, hits = sha256(search.header[:76]).copy, []
    for nonce in candidates:
        first = resume()
        first.update(nonce.to_bytes(4, "little"))
        if sha256(first.digest()).digest()[::-1] <= target:
            hits.append(nonce)
    return hits


def _unlikely(search: Search, hits: np.ndarray) -> str | None:
    """Describe any sign of untried nonces: too few hits, or a long stretch without one."""
    chance = search.target / 2**256
    expected = search.nonces * chance
    if abs(len(hits) - expected) > _DEVIATIONS * (math.sqrt(expected) + 1):
        return f"it has {len(hits):,} hits, where about {expected:,.0f} are due"
    edges = np.concatenate([[0], hits, [search.nonces]])
    at = np.diff(edges).argmax()
    if (edges[at + 1] - edges[at]) * chance > _LONGEST_GAP:
        return f"it has no hit between the nonces {edges[at]:,} and {edges[at + 1]:,}"
    return None


def _arrays(size: int) -> Specs:
    """The header, and a bitmap of the hits."""
    return [ArraySpec((80,), "uint8")], [ArraySpec((nonces.bitmap_words(size),), "uint32")]


def _kernel(data: Data, size: int, device: Device) -> Callable[[], None]:
    if device.is_cpu:
        return nonces.on_cpu(_search(data, size), data.outputs[0].array)
    bitmap = view(data.outputs[0].array, "the bitmap")
    return nonces.on_gpu(_search(data, size), bitmap.address, bitmap.device)


def _hashlib(data: Data, size: int) -> Callable[[], None]:
    search, bitmap = _search(data, size), data.outputs[0].array

    def call() -> None:
        hits = np.array(hashlib_hits(search, range(size)), np.uint32)
        bitmap.fill(0)
        np.bitwise_or.at(bitmap, hits // 32, np.uint32(1) << hits % 32)

    return call


def _checker(data: Data, size: int) -> Checker:
    """Confirm every hit with hashlib, and search windows from the first nonce to the last."""
    search = _search(data, size)
    starts = np.linspace(0, max(size - _WINDOW, 0), _WINDOWS, dtype=np.int64)
    tried = np.unique(starts[:, None] + np.arange(min(_WINDOW, size)))
    known = hashlib_hits(search, tried.tolist())

    def check(answer: Sequence[Buffer]) -> CheckResult:
        bitmap = on_host(answer[0].array)
        if np.count_nonzero(bitmap) > 4 * _EXPECTED_HITS:
            return wrong("it has far too many hits, or was not written")
        hits = nonces.set_bits(bitmap)
        real = hashlib_hits(search, hits[hits < size].tolist())
        if (false := np.setdiff1d(hits, real)).size:
            return wrong(f"the nonce {false[0]:,} is no hit")
        if (missed := np.setdiff1d(known, hits)).size:
            return wrong(f"it missed the nonce {missed[0]:,}")
        fault = _unlikely(search, hits)
        return wrong(fault) if fault else RIGHT

    return check


WORKLOAD = Workload(
    "pow",
    hash_implementations(_kernel, _hashlib),
    axes={
        "size": counts(
            lambda device: [2**18 if device.is_cpu else 2**26],
            most=2**32,
            why="a header has no more nonces",
        )
    },
    arrays=_arrays,
    work=lambda size: Work(items=(size, "H/s")),
    fill=fill,
    checker=_checker,
)
