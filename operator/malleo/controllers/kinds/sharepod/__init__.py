"""The SharePod: one pod with a share of a GPU."""
