"""Results, their statistics, their tables and their file."""
