# @package _global_
# Liu et al. 2019: the stress in hip cartilage, from the femur's shape code and the force
defaults:
  - override /dataset: hip_stress
  - override /model: perceptron
  - override /augmentation: none
  - override /trainer: default

name: hip_stress

task:
  _target_: medexp.tasks.stress.task.StressTask
  code:
    shape: 9 # PCA components of the femur
    region: 20 # values per cartilage region
    stress: 64 # the stress code's size; null predicts each point directly
  force: true # the part of the force that the network gets; size is its magnitude

trainer:
  optimizer: adamax
  precision: fp32 # so small a network gains nothing from bf16, and would lose digits

# Facts of the paper, for the options that depend on them.
paper:
  test_by_subject: false
  test_fraction: 0.1

budgets:
  paper:
    max_epochs: 25
    epoch_samples: 12800
    batch_size: 64
    lr: 2.0e-2
    schedule: cosine
    folds: 10
    phantom_cases: 794
    phantom_nodes: [115, 23]
    phantom_femur_points: 37630
  quick:
    max_epochs: 15
    epoch_samples: 12800
    batch_size: 64
    lr: 2.0e-2
    schedule: cosine
    folds: 10
    phantom_cases: 300
    phantom_nodes: [115, 23]
    phantom_femur_points: 3763
  smoke:
    max_epochs: 2
    epoch_samples: 64
    batch_size: 16
    lr: 1.0e-2
    schedule: cosine
    folds: 4
    phantom_cases: 40
    phantom_nodes: [25, 7]
    phantom_femur_points: 120
