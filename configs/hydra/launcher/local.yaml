# Sweeps on this machine: one run after another, or one on each GPU
_target_: hydra_plugins.medexp_launcher.MedexpLauncher
kind: local
workers: auto # concurrent runs, which share GPUs if they outnumber them
detach: false # return once the runs are launched
