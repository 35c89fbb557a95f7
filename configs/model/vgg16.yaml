# Landmarks: VGG16
defaults:
  - regressor
  - _self_

backbone: vgg16
