# Landmarks: ResNet18
defaults:
  - regressor
  - _self_

backbone: resnet18
