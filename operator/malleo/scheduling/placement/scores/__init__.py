"""How good a node is for a pod. Each is a `rooms.Score`."""
