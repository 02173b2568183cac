"""Judging many machines from the folder of files that they wrote."""
