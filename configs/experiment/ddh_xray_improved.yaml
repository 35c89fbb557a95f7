# @package _global_
# Our recipe for X-ray landmarks: pretrained heatmaps, a second look at each point, and fresh augmentation
defaults:
  - ddh_xray
  - override /model: two_looks
  - override /augmentation: jitter
  - _self_

name: ddh_xray_improved

task:
  image:
    edge_enhance: false

budgets:
  paper:
    image_size: 672
    max_epochs: 60
    epoch_samples: 800
    batch_size: 8
    lr: 2.0e-3
    schedule: cosine
  quick:
    image_size: 384
    max_epochs: 16
    epoch_samples: 400
    batch_size: 8
    lr: 3.0e-3
