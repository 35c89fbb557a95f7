# Landmarks: simple, and copies with an elastic warp (ET): 7 of each X-ray, 3 of each ultrasound
defaults:
  - simple
  - _self_

pipelines:
  elastic:
    copies: ${paper.complex_copies}
    transforms:
      - _target_: medexp.tasks.landmarks.transforms.Elastic
        scale: [0.01, 0.05]
        grid: 4
