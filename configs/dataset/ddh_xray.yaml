# Landmarks: infant pelvic X-rays: four points and the acetabular index. A phantom without dataset.root
defaults:
  - landmarks
  - _self_

points: [right_outer, right_inner, left_inner, left_outer]
names: { right_outer: null, right_inner: null, left_inner: null, left_outer: null }
# The image's left comes first. This is also the order of the points in each of MTDDH's two rows.
pairs: [[right_outer, left_outer], [right_inner, left_inner]]
anatomy:
  _target_: medexp.tasks.landmarks.anatomy.Pelvis
phantom:
  _target_: medexp.tasks.landmarks.phantoms.xray.write
  images: ${budgets.${budget}.phantom_images}
  seed: 0
