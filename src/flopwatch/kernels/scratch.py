"""Scratch memory for our kernels: ordered by stream, so concurrent streams and graphs are safe."""

from typing import Any

from flopwatch.devices import cuda
from flopwatch.devices.cuda import check

_pools: dict[int, Any] = {}


def pool(device: int) -> Any:
    """Our memory pool on a GPU. It keeps what it has been given until `release_scratch`."""
    if device not in _pools:
        with cuda.preparing(device) as cu:
            properties = cu.CUmemPoolProps()
            properties.allocType = cu.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
            properties.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
            properties.location.id = device
            created = check(cu.cuMemPoolCreate(properties))
            threshold = cu.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
            check(cu.cuMemPoolSetAttribute(created, threshold, cu.cuuint64_t(2**64 - 1)))
        _pools.setdefault(device, created)
    return _pools[device]


def release_scratch() -> None:
    """Wait for our kernels and give their scratch memory back to the driver."""
    for device, held in list(_pools.items()):
        cuda.synchronize(device)
        check(cuda.driver().cuMemPoolTrimTo(held, 0))
