"""The PodGroup, and the pod with no group, which is a gang of one. Others create their pods."""
