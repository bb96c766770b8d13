"""The informer cache: it keeps the ledger and a few indexes current with the cluster."""
