"""A module for each kind of label file. Each has `claims(path)` and `read(files, root, config)`."""
