# @package _global_
# Our recipe for teeth, or any organ: a pretrained encoder, neighbouring slices and fresh augmentation
defaults:
  - teeth_cbct
  - override /model: pretrained_unet
  - override /augmentation: sharp_jitter
  - _self_

name: teeth_cbct_improved

task:
  image:
    neighbours: 1
  loss:
    focal_gamma: 0

trainer:
  optimizer: adamw
  weight_decay: ${budgets.${budget}.weight_decay}

budgets:
  paper:
    lr: 2.0e-3
    schedule: cosine
    weight_decay: 0.03 # it acts at every step, and there are many more
  quick:
    image_size: 128
    max_epochs: 10
    epoch_samples: 640
    lr: 3.0e-3
    weight_decay: 0.3
  smoke:
    weight_decay: 0.3
