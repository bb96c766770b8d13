"""The one account of the cluster."""
