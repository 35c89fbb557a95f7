# Full precision on any device
defaults:
  - default
  - _self_

precision: fp32
