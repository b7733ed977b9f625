"""Neural networks and their inference loops, which take and return arrays."""
