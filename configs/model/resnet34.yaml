# Landmarks: ResNet34
defaults:
  - regressor
  - _self_

backbone: resnet34
