# Landmarks: copies with zero padding and rotation: 14 of each X-ray, 6 of each ultrasound
seed: 0 # seeds the copies; separate from the run's seed, so that runs share one cache
pipelines: # for landmarks: each has copies and a list of transforms
  simple:
    copies: ${paper.simple_copies}
    transforms:
      - _target_: medexp.tasks.landmarks.transforms.PadAndRotate
        max_pad_px: 100
        pad_step_px: 5
        frame_px: 224
        max_angle_deg: 90
        angle_step_deg: 5
