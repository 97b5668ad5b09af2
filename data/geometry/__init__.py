"""Measure meshes and decide whether two of them are tessellations of the same part."""
