"""Heads, the training loop, metrics and retrieval. All inputs and outputs are arrays."""
