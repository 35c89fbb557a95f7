# @package _global_
# Kim et al. 2023: four points of Graf's plane on ultrasound, by coordinate regression
defaults:
  - ddh_xray
  - override /dataset: ddh_ultrasound
  - _self_

name: ddh_ultrasound

paper:
  simple_copies: 6
  complex_copies: 3
  test_fraction: 0.0248 # 61 of 2,461

budgets:
  paper:
    phantom_images: 2461
  quick:
    phantom_images: 600
