"""Which variant computes a product: the one that tuning kept, or else the one estimated best."""

import functools
import os
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

from flopwatch.devices import cuda
from flopwatch.devices.cpu import cpu
from flopwatch.devices.gpu import gpu
from flopwatch.errors import InputError, UnavailableError
from flopwatch.kernels import choices, nvrtc
from flopwatch.kernels.gemm.candidates import candidates
from flopwatch.kernels.gemm.estimate import costs, demands, estimate
from flopwatch.kernels.gemm.layout import Product
from flopwatch.kernels.gemm.packing import pack_function, pack_source
from flopwatch.kernels.gemm.variants import SM_SHARED, Kernel, Variant
from flopwatch.kernels.launch import Launch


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
    name = choices.kept(_key(product, device))
    tuned = next((variant for variant in variants if variant.name == name), None)
    if tuned or len(variants) == 1:
        return tuned or variants[0]
    card = gpu(device)
    if variants[0].strategy == "mma":  # the large tile, if there is one for every SM
        down, across = Kernel.of(variants[0], product).tiles
        return variants[0] if down * across >= card.sms else variants[-1]
    room = functools.partial(blocks_at_once, device)
    cost = costs(product.itemsize)
    return min(variants, key=lambda v: estimate(demands(Kernel.of(v, product), card, room), cost))


@functools.cache
def blocks_at_once(device: int, cluster: int, residents: int) -> int:
    """How many blocks run together in clusters of this size, if `residents` fit on an SM."""
    if cluster == 1:
        return gpu(device).sms * residents
    function = pack_function(pack_source("float32", "gather_rows"), device)
    shared = SM_SHARED // residents - 2048
    with cuda.preparing(device):
        trial = Launch(function, (cluster,), 128, [], shared=shared, cluster=cluster)
        return max(trial.clusters_at_once(), 1) * cluster


def keep(product: Product, device: int, name: str) -> None:
    """Use this variant for this layout on this model of card, in every process from now on."""
    choices.keep(_key(product, device), name)


def build_ahead(product: Product, device: int, variants: Iterable[Variant]) -> None:
    """Compile several variants at once."""
    target = nvrtc.architecture(gpu(device).capability)
    sources = {Kernel.of(variant, product).source for variant in variants}
    with ThreadPoolExecutor(cpu().cores) as pool:
        list(pool.map(lambda source: nvrtc.cubin(source, target), sources))


def _key(product: Product, device: int) -> str:
    card = gpu(device)
    forced = os.environ.get("FLOPWATCH_GEMM", "")
    return f"{product} {card.name} {card.sms} {forced} {nvrtc.fingerprint('gemm')}"
