# @package _global_
# CLAS (Wei et al. 2020): the left heart in every frame of an echo clip, from labels at ED and ES
defaults:
  - override /dataset: camus
  - override /model: clas
  - override /augmentation: none
  - override /trainer: default

name: echo_clas

task:
  _target_: medexp.tasks.echo.task.EchoTask
  image:
    size: ${budgets.${budget}.image_size} # the side that frames are resized to
    frames: 10 # frames per clip
  loss:
    ota: 1 # the weight of OTA
    smoothness: 10 # γ, the weight of roughness within OTA
    sgs: 0.2 # α, the weight of SGS
    ots: 0.4 # β, the weight of OTS
    area_change: 0 # the weight of the area change loss, for models without flows; not in the paper
  first_stage: ${budgets.${budget}.first_stage} # the fraction of epochs without SGS and OTS
  motion_lr: 5.0e-5 # the motion head's peak learning rate

trainer:
  weight_decay: 5.0e-4

# Facts of the paper, for the options that depend on them.
paper:
  test_by_subject: true
  test_fraction: 0.1

budgets:
  paper:
    width: 32
    image_size: 256
    decoder: [32, 48, 64, 96, 96] # for the pretrained models
    max_epochs: 30
    first_stage: 0.3333
    epoch_samples: null
    batch_size: 4
    lr: 1.0e-4
    schedule: step
    folds: 10
    phantom_hearts: 500
    phantom_size: 320
  quick:
    width: 8
    image_size: 64
    decoder: [16, 32, 64, 96]
    max_epochs: 9
    first_stage: 0.11
    epoch_samples: 240
    batch_size: 4
    lr: 1.0e-2
    schedule: cosine
    folds: 10
    phantom_hearts: 150
    phantom_size: 128
  smoke:
    width: 2
    image_size: 32
    decoder: [4, 4]
    max_epochs: 3
    first_stage: 0.3333
    epoch_samples: 4
    batch_size: 4
    lr: 1.0e-3
    schedule: step
    folds: 2
    phantom_hearts: 15
    phantom_size: 48
