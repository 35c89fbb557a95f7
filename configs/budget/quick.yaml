# @package _global_
# About 5 minutes on 2 cores
budget: quick
