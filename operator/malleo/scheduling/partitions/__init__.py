"""How several controllers share the nodes."""
