# @package _global_
# Our recipe for lung texture: histograms of local binary patterns and of values at three scales, with an SVM
defaults:
  - lung_texture
  - override /model: fast_svm
  - _self_

name: lung_texture_improved

task:
  features:
    kind: histograms
    median: 1 # a filter would remove the finest patterns
  families: [patterns, scales]
