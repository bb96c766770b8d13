"""The order in which workloads are tried."""
