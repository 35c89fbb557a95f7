# @package _global_
# The Layered UNet: teeth with their roots, in slices of dental cone-beam CT
defaults:
  - override /dataset: teeth_cbct
  - override /model: layered_unet
  - override /augmentation: none
  - override /trainer: default

name: teeth_cbct

task:
  _target_: medexp.tasks.segmentation.task.SegmentationTask
  image:
    size: ${budgets.${budget}.image_size} # the side that slices are resized to
    neighbours: 0 # extra input slices on each side
  loss:
    focal_gamma: 2 # the focal loss's γ; 0 is cross-entropy
    iou_weight: 1 # the weight of the IoU loss
  score_training: true # also score the training cases, as the paper does

# Facts of the paper, for the options that depend on them.
paper:
  test_by_subject: true
  test_fraction: 0.333 # one patient of three

budgets:
  paper:
    width: 32
    image_size: 400
    decoder: [32, 48, 64, 96, 96] # for the pretrained models
    max_epochs: 100
    epoch_samples: null
    batch_size: 4
    lr: 1.0e-3
    schedule: constant
    folds: 5
    phantom_patients: 8
    phantom_size: 400
    phantom_slices: 105
  quick:
    width: 8
    image_size: 96
    decoder: [16, 32, 64, 96]
    max_epochs: 6
    epoch_samples: 384
    batch_size: 4
    lr: 4.0e-3
    schedule: cosine
    folds: 5
    phantom_patients: 20
    phantom_size: 128
    phantom_slices: 40
  smoke:
    width: 2
    image_size: 32
    decoder: [4, 4]
    max_epochs: 2
    epoch_samples: 8
    batch_size: 4
    lr: 1.0e-3
    schedule: constant
    folds: 2
    phantom_patients: 6
    phantom_size: 40
    phantom_slices: 8
