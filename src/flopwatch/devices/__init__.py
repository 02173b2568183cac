"""Which CPUs and GPUs there are, their limits and their telemetry."""
