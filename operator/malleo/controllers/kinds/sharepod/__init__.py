"""The SharePod reconciler. A SharePod is placed as the member of a gang, often a gang of one."""
