"""Kernels that stream through memory, for CPUs and GPUs."""

INPUTS = {"copy": 1, "scale": 1, "add": 2, "triad": 2, "dot": 2, "read": 1, "write": 0}
"""The kernels, in the order in which the C and CUDA sources number them, and their inputs."""
REDUCTIONS = ("dot", "read")
C_TYPES = {"float32": "float", "float64": "double"}
