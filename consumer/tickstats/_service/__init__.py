"""Follows a log into the engine, and answers from it."""
