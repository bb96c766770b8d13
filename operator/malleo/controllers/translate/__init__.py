"""Turns API objects into typed values. Nothing here keeps state."""
