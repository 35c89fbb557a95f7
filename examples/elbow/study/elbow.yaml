# The small network's width, with and without augmentation
title: Elbow flexion
experiment: elbow
folds: [0, 1]

metrics:
  Error (px): test/error_px
  Flexion error (°): test/flexion_error_deg

tables:
  width:
    title: A small network's width and augmentation
    rows:
      Narrow: model.width=4
      Wide: model.width=16
      Wide, with jitter: model.width=16 augmentation=jitter
