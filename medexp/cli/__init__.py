"""The commands. These modules only parse arguments and print results."""
