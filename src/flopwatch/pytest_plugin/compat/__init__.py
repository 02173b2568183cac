"""`pytest --flopwatch`: pytest-benchmark's fixture, flags, hooks and files, on our sampler."""
