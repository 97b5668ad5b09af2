"""The content-addressed store: immutable artifacts, built from rows that are cached per mesh."""
