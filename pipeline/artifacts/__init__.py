"""Selecting, listing, verifying and removing the artifacts of a workspace."""
