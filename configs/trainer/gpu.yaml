# A CUDA GPU; an error where there is none
defaults:
  - default
  - _self_

accelerator: cuda
