"""The one Lightning loop that every network trains in."""
