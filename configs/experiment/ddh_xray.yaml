# @package _global_
# Kim et al. 2023: four points of the acetabula on X-rays, by coordinate regression
defaults:
  - override /dataset: ddh_xray
  - override /model: regressor
  - override /augmentation: final
  - override /trainer: default

name: ddh_xray # the prefix of the run directory, which each experiment sets

task:
  _target_: medexp.tasks.landmarks.task.LandmarksTask
  image:
    size: ${budgets.${budget}.image_size} # the side that images are resized to
    equalise: true # histogram equalisation
    edge_enhance: true # the 3×3 edge filter
  loss_frame_px: 224 # the image side at which the loss is measured
  scoring:
    oks_k: 0.009 # the OKS constant k
    oks_frame_px: 224 # the image side at which OKS is measured
    detection_px: [2, 4, 8] # detection rate radii
    detection_mm: [2, 2.5, 3, 4] # detection rate radii

# Facts of the paper, for the options that depend on them.
paper:
  simple_copies: 14
  complex_copies: 7
  test_by_subject: false
  test_fraction: 0.0429 # 13 of 303

budgets:
  paper:
    backbone: resnet152
    image_size: 224
    decoder: [64, 64, 96, 96] # this and the next two are for model=two_looks
    overview: 224
    crop: 64
    max_epochs: 100
    epoch_samples: null
    batch_size: 32
    lr: 1.0e-3
    schedule: plateau
    folds: 10
    phantom_images: 303
  quick:
    backbone: resnet18
    image_size: 96
    decoder: [48, 64, 96]
    overview: 128
    crop: 48
    max_epochs: 16
    epoch_samples: 2048
    batch_size: 32
    lr: 1.0e-3
    schedule: cosine
    folds: 5
    phantom_images: 303
  smoke:
    backbone: resnet18
    image_size: 64
    decoder: [8, 8]
    overview: 32
    crop: 16
    max_epochs: 2
    epoch_samples: 32
    batch_size: 8
    lr: 1.0e-3
    schedule: plateau
    folds: 2
    phantom_images: 16
