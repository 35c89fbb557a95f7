"""Seeded synthetic hips with exact labels, written as DICOM files and a `landmarks.csv`."""
