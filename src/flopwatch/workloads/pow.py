"""Bitcoin's proof of work: double SHA-256 of a random header, for each nonce in a range."""

import hashlib
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from flopwatch.backends._base import Stored
from flopwatch.checking.bench import Bench, on_host
from flopwatch.checking.bounds import Judgement, wrong
from flopwatch.errors import InputError
from flopwatch.kernels.arrays import view
from flopwatch.kernels.crypto import nonces
from flopwatch.kernels.crypto.nonces import Search
from flopwatch.workloads._base import Count, Data, Layout, Options, Params
from flopwatch.workloads._crypto import RIGHT, HashWorkload

_EXPECTED_HITS = 2**14  # at most; enough to show lost work, and few enough to check each one
_WINDOWS, _WINDOW = 64, 2**10
_DEVIATIONS, _LONGEST_GAP = 7, 36  # a right answer passes either less than once in a billion


def _search(params: Params, data: Data) -> Search:
    """The target does not affect the work, so it is as easy as suits the check."""
    odds = max(16, params["size"] // _EXPECTED_HITS)
    return Search(on_host(data.inputs[0].array).tobytes(), 2**256 // odds, 0, params["size"])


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
    """Nonces that were never tried leave too few hits, or a long stretch without one."""
    chance = search.target / 2**256
    expected = search.nonces * chance
    if abs(len(hits) - expected) > _DEVIATIONS * (math.sqrt(expected) + 1):
        return f"it has {len(hits):,} hits, where about {expected:,.0f} are due"
    edges = np.concatenate([[0], hits, [search.nonces]])
    at = np.diff(edges).argmax()
    if (edges[at + 1] - edges[at]) * chance > _LONGEST_GAP:
        return f"it has no hit between the nonces {edges[at]:,} and {edges[at + 1]:,}"
    return None


class PowWorkload(HashWorkload):
    name = "pow"

    def cases(self, options: Options, device: str) -> list[Params]:
        sizes = options.sizes or (2**18 if device == "cpu" else 2**26,)
        if max(sizes) > 2**32:
            raise InputError(f"--size: a header has only {2**32:,} nonces; use fewer for pow.")
        return [{"size": size} for size in sizes]

    def layouts(self, params: Params) -> tuple[list[Layout], list[Layout]]:
        return [Layout((80,), "uint8")], [Layout((nonces.bitmap_words(params["size"]),), "uint32")]

    def count(self, params: Params) -> Count:
        return Count(None, None, None, (params["size"], "H/s"))

    def hashlib(self, params: Params, data: Data) -> Callable[[], None]:
        search, bitmap = _search(params, data), data.outputs[0].array

        def call() -> None:
            hits = np.array(hashlib_hits(search, range(search.nonces)), np.uint32)
            bitmap.fill(0)
            np.bitwise_or.at(bitmap, hits // 32, np.uint32(1) << hits % 32)

        return call

    def on_cpu(self, params: Params, data: Data) -> Callable[[], None]:
        return nonces.on_cpu(_search(params, data), data.outputs[0].array)

    def on_gpu(self, params: Params, data: Data) -> Callable[[], None]:
        bitmap = view(data.outputs[0].array, "the bitmap")
        return nonces.on_gpu(_search(params, data), bitmap.address, bitmap.device)

    def judge(
        self,
        params: Params,
        data: Data,
        bench: Bench,  # noqa: ARG002
    ) -> Callable[[Sequence[Stored]], Judgement]:
        """hashlib confirms every hit, and searches windows from the first nonce to the last."""
        search = _search(params, data)
        starts = np.linspace(0, max(search.nonces - _WINDOW, 0), _WINDOWS, dtype=np.int64)
        tried = np.unique(starts[:, None] + np.arange(min(_WINDOW, search.nonces)))
        known = hashlib_hits(search, tried.tolist())

        def compare(answer: Sequence[Stored]) -> Judgement:
            bitmap = on_host(answer[0].array)
            if np.count_nonzero(bitmap) > 4 * _EXPECTED_HITS:
                return wrong("it has far too many hits, or was not written")
            hits = nonces.set_bits(bitmap)
            real = hashlib_hits(search, hits[hits < search.nonces].tolist())
            if (false := np.setdiff1d(hits, real)).size:
                return wrong(f"the nonce {false[0]:,} is no hit")
            if (missed := np.setdiff1d(known, hits)).size:
                return wrong(f"it missed the nonce {missed[0]:,}")
            fault = _unlikely(search, hits)
            return wrong(fault) if fault else RIGHT

        return compare


WORKLOAD = PowWorkload()
