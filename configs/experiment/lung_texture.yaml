# @package _global_
# Park et al. 2007: obstructive lung disease from 13 texture features and a Bayesian classifier
defaults:
  - override /dataset: lung_texture
  - override /model: bayes
  - override /augmentation: none

name: lung_texture

task:
  _target_: medexp.tasks.texture.task.TextureTask
  features:
    kind: statistics # the paper's 13 statistics, or histograms (families patterns and scales)
    mask_hu: [-1024, -400] # the HU range of lung
    median: 3 # the median filter's side; 1 disables it
    levels: 32 # grey levels for runs and co-occurrence
  families: [histogram, gradient, run_length, cooccurrence] # the feature families to use

split:
  test_fraction: 0 # every ROI is tested once, out of its fold

# Facts of the paper, for the options that depend on them.
paper:
  test_by_subject: false

# The paper's protocol takes seconds, so quick is the same.
budgets:
  paper: { folds: 5, phantom_share: 1 }
  quick: { folds: 5, phantom_share: 1 }
  smoke: { folds: 2, phantom_share: 0.2 }
