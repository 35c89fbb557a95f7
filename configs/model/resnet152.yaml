# Landmarks: ResNet152
defaults:
  - regressor
  - _self_

backbone: resnet152
