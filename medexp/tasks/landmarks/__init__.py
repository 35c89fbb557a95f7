"""Landmarks: a fixed set of named points in a 2D image."""
