# @package _global_
# An elbow's flexion from a small network, otherwise as the hip's recipe
defaults:
  - ddh_xray
  - override /dataset: elbow
  - override /model: small_net
  - override /augmentation: none
  - _self_

name: elbow

budgets:
  quick:
    max_epochs: 6
    lr: 3.0e-3
