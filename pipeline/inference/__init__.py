"""Applying a model or features to new meshes: classification, search and duplicate detection."""
