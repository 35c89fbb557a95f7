# Landmarks: an arm's three joints, and its flexion. A phantom without dataset.root
defaults:
  - landmarks
  - _self_

points: [shoulder, elbow, wrist]
anatomy:
  _target_: elbow.Arm
phantom:
  _target_: elbow.write_phantom
  images: ${budgets.${budget}.phantom_images}
  seed: 0
