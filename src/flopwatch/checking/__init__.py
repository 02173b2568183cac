"""Making inputs, poisoning outputs and judging answers."""
