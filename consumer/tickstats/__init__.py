"""Exact sliding-window statistics over price ticks."""
