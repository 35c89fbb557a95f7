# Landmarks: AlexNet
defaults:
  - regressor
  - _self_

backbone: alexnet
