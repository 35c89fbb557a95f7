# @package _global_
defaults:
  - override /model: plain

name: toy
task: { _target_: toy_task.Toy }
dataset: { root: null, phantom: { _target_: toy_task.write } }
trainer: { max_epochs: 2, batch_size: 8, lr: 1.0, accelerator: auto, devices: 1 }
budgets: { paper: { folds: 3 }, quick: { folds: 3 }, smoke: { folds: 2 } }
