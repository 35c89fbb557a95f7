# @package _global_
# Our recipe for ultrasound landmarks: that for X-rays
defaults:
  - ddh_xray_improved
  - override /dataset: ddh_ultrasound
  - _self_

name: ddh_ultrasound_improved

paper:
  simple_copies: 6
  complex_copies: 3
  test_fraction: 0.0248 # 61 of 2,461

budgets:
  paper:
    phantom_images: 2461
  quick:
    phantom_images: 600
