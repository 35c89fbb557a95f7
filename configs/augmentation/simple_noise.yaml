# Landmarks: simple, and copies with Gaussian noise (GN): 7 of each X-ray, 3 of each ultrasound
defaults:
  - simple
  - _self_

pipelines:
  noise:
    copies: ${paper.complex_copies}
    transforms:
      - _target_: medexp.tasks.landmarks.transforms.GaussianNoise
        variance: [10, 50]
