# Landmarks: simple, and copies with other brightness and contrast (RBC): 7 of each X-ray, 3 of each ultrasound
defaults:
  - simple
  - _self_

pipelines:
  brightness:
    copies: ${paper.complex_copies}
    transforms:
      - _target_: albumentations.RandomBrightnessContrast
        brightness_limit: 0.2
        contrast_limit: 0.2
        p: 1.0
