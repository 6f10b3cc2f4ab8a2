"""Turns messages into columns of ticks."""
