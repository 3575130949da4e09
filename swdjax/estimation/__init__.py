"""Minimum-distance estimation: a loss for one's own training loop, and a loop over it."""
