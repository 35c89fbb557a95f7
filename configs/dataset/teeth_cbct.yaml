# Segmentation: teeth in dental cone-beam CT, as binary masks or with FDI's numbers. A phantom without dataset.root
defaults:
  - masks
  - _self_

classes:
  teeth: [11-18, 21-28, 31-38, 41-48]
background: 1-10 # in ToothFairy2: jaws, canals, sinuses, pharynx, bridges, crowns and implants
binary_is_the_class: true
plane: axial
phantom:
  _target_: medexp.tasks.segmentation.phantom.write
  patients: ${budgets.${budget}.phantom_patients}
  size: ${budgets.${budget}.phantom_size}
  slices: ${budgets.${budget}.phantom_slices}
  seed: 0
