"""The PodGroup reconciler. It also serves members with no group, and gangs of one."""
