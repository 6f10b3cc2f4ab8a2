"""Follows a log into the window, and knows whether its answers are complete."""
