# The root of every run's config. An experiment chooses the options that are null here.
defaults:
  - _self_
  - budget: auto
  - dataset: null
  - split: subject
  - model: null
  - augmentation: null
  - trainer: null
  - override hydra/launcher: local

seed: 0 # with fold, seeds the initial weights, sample order and dropout
fold: 0 # the validation fold
output_dir: outputs # the directory for runs, the cache and the MLflow store
minimize: null # the validation metric that a hyperparameter search minimizes
maximize: null # the same, to maximize

tracking:
  enabled: true # log to MLflow
  uri: ${oc.env:MLFLOW_TRACKING_URI,null} # MLFLOW_TRACKING_URI if set; null is SQLite in output_dir/mlflow
  share_cases: false # send figures, file names and per-case rows to a remote server

hydra:
  job:
    chdir: false
  sweep:
    dir: ${output_dir}/sweeps/${now:%Y-%m-%d_%H-%M-%S_%f}
    subdir: .
  help:
    template: |
      usage: medexp train +experiment=NAME [KEY=VALUE ...] [-m] [--cfg job] [--config-dir DIR]

      Train one run and print its folder. A finished run is not trained again, and one that was
      interrupted continues from its last epoch.

      examples:
        medexp train +experiment=ddh_xray
        medexp train +experiment=ddh_xray dataset.root=my_xrays model=resnet50 fold=3
        medexp train +experiment=ddh_xray dataset=landmarks dataset.root=my_data budget=quick
        medexp train -m +experiment=ddh_xray augmentation=none,simple seed=0,1
        medexp train -m +experiment=ddh_xray 'fold=range(5)' hydra/launcher=slurm

      groups (`medexp list` describes each option):
      $APP_CONFIG_GROUPS
      `--cfg job --resolve` shows every key and its value, and `--hydra-help` all of Hydra's flags.
