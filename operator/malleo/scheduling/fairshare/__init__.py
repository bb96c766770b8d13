"""Queues, and what each may use."""
