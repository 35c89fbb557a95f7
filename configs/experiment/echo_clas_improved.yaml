# @package _global_
# Our recipe for echo: a pretrained 2D encoder with light mixing in time, and fresh augmentation
defaults:
  - echo_clas
  - override /model: temporal_unet
  - override /augmentation: sharp_jitter
  - _self_

name: echo_clas_improved

task:
  loss:
    area_change: 0.15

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
    epoch_samples: 300
    batch_size: 2
    lr: 3.0e-3
    weight_decay: 0.3
  smoke:
    weight_decay: 0.3
