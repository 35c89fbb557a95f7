"""Readers for the mesh formats that meshio reads wrongly or not at all."""
