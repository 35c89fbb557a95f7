# Landmarks: infant hip ultrasound: four points, Graf's angles and type. A phantom without dataset.root
defaults:
  - landmarks
  - _self_

points: [ilium, bony_rim, lower_limb, labrum]
names: { ilium: null, bony_rim: null, lower_limb: null, labrum: null }
pairs: []
anatomy:
  _target_: medexp.tasks.landmarks.anatomy.GrafPlane
phantom:
  _target_: medexp.tasks.landmarks.phantoms.ultrasound.write
  images: ${budgets.${budget}.phantom_images}
  seed: 0
