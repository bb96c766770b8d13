"""The API server: requests, watches, background writes and the Lease."""
