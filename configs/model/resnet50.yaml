# Landmarks: ResNet50
defaults:
  - regressor
  - _self_

backbone: resnet50
