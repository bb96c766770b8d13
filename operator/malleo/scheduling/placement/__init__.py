"""Finds nodes for pods."""
