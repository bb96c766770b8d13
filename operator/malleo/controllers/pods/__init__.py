"""The requests that Malleo makes about pods, for workloads of every kind."""
