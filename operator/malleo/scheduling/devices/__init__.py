"""Allocators for devices that pods share."""
