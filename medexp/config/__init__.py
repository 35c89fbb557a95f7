"""From Hydra's groups to typed objects."""
