"""Clocks, the sampling loop, cache control and warnings."""
