# @package _global_
# Our recipe for hip stress: standardised inputs, and the stress at each point, without regridding
defaults:
  - hip_stress
  - override /model: deep_perceptron
  - _self_

name: hip_stress_improved

task:
  code:
    stress: null

trainer:
  optimizer: adam

budgets:
  paper:
    epoch_samples: 3200
    batch_size: 32
    lr: 1.0e-2
  quick:
    epoch_samples: 3200
    batch_size: 32
    lr: 1.0e-2
