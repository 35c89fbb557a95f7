# Landmarks: the paper's final mix: simple, brightness and contrast, and elastic
defaults:
  - simple_brightness
  - simple_elastic
