"""Trying a format on a few real messages."""
