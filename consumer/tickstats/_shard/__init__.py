"""Shares the partitions among the members of a group, and merges their answers."""
