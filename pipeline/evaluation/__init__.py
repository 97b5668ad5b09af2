"""Scoring models and features."""
