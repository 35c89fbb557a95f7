"""The baselines: what a competent researcher would write, with the libraries at their defaults, in fp32.

Each takes a finished medexp run, for its settings, its split and its weights. Heavy libraries are imported only by the
commands that need them, as they would be in separate scripts.
"""
