"""Heats, workers, and the functions that measure."""
