"""Which variant computes a product: the one that tuning kept, or else the one estimated best."""

import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from flopwatch.devices.cpu import cpu
from flopwatch.devices.gpu import gpu
from flopwatch.errors import InputError, UnavailableError
from flopwatch.kernels import nvrtc, store
from flopwatch.kernels.gemm.estimate import estimate
from flopwatch.kernels.gemm.layout import Product
from flopwatch.kernels.gemm.variants import Kernel, Variant, candidates

_kept: dict[str, str] = {}  # this process's choices, which hold even if the cache is read-only
_changes = 0


def epoch() -> tuple[int, str | None]:
    """Changes whenever `choose` might answer differently."""
    return _changes, os.environ.get("FLOPWATCH_GEMM")


def available(product: Product, device: int) -> list[Variant]:
    card = gpu(device)
    if card.capability < (8, 0):
        raise UnavailableError(f"our GEMM needs compute capability 8.0, and {card.name} is older")
    forced = os.environ.get("FLOPWATCH_GEMM", "")
    if forced not in {"", "mma"}:
        raise InputError(f"FLOPWATCH_GEMM is {forced!r}; set it to mma, or unset it.")
    return candidates(product, card.sms, hopper=card.capability == (9, 0) and not forced)


def choose(product: Product, device: int) -> Variant:
    variants = available(product, device)
    key = _key(product, device)
    name = _kept.get(key) or (store.get("choices", key) or b"").decode()
    tuned = next((variant for variant in variants if variant.name == name), None)
    return tuned or min(variants, key=lambda v: estimate(Kernel.of(v, product), gpu(device)))


def keep(product: Product, device: int, name: str) -> None:
    """Use this variant for this layout on this model of card, in every process from now on."""
    global _changes
    _changes += 1
    _kept[_key(product, device)] = name
    store.put("choices", _key(product, device), name.encode())


def build_ahead(product: Product, device: int, variants: Iterable[Variant]) -> None:
    """Compile several variants at once."""
    target = nvrtc.architecture(gpu(device).capability)
    sources = {Kernel.of(variant, product).source for variant in variants}
    with ThreadPoolExecutor(cpu().cores) as pool:
        list(pool.map(lambda source: nvrtc.cubin(source, target), sources))


def _key(product: Product, device: int) -> str:
    card = gpu(device)
    return f"{product} {card.name} {card.sms} {epoch()[1] or ''} {nvrtc.fingerprint('gemm')}"
