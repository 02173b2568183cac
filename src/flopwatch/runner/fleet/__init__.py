"""Measuring many machines into one folder."""
