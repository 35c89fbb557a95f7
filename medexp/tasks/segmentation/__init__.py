"""Segmentation: a class for each pixel of an image, or of each slice of a volume."""
