"""Images, manifests, splits and the cache."""
