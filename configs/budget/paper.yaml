# @package _global_
# The published protocol in full
budget: paper
