# @package _global_
# quick on a phantom, paper with dataset.root
budget: ${default_budget:${oc.select:dataset.root,null}} # quick on a phantom, paper with dataset.root
