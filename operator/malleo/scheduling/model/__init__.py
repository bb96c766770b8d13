"""Values that describe pods, nodes and workloads."""
