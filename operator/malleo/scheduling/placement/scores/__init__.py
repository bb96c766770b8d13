"""How good a node is for a pod. Each module has one `node_index.Score`, which spans about 1."""
