"""Finds the workloads to shrink or evict for another."""
