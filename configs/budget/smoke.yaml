# @package _global_
# Seconds, to see that everything runs
budget: smoke
