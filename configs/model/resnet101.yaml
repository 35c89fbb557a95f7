# Landmarks: ResNet101
defaults:
  - regressor
  - _self_

backbone: resnet101
