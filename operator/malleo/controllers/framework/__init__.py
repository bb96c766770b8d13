"""The one reconciler of all workloads, and the interface that a kind implements for it."""
