# Landmarks, segmentation, echo: jitter that leaves half of the images in place, and so as sharp as new ones will be
defaults:
  - jitter
  - _self_

warped: 0.5
