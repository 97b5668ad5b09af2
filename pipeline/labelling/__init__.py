"""Choosing the shapes to label next, and finding wrong labels, from stored features."""
