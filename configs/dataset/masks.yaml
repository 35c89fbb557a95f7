# Segmentation: any organ, from masks.csv or an nnU-Net folder
root: null # the data directory; null uses the phantom
subject_column: null # the manifest column that identifies the subject; null detects it
images: null # the image directory, if not below root (not for echo or stress)
spacing_mm: null # overrides the files' pixel spacing: a number or [x, y] (not for stress)
slice_spacing_mm: null # overrides the spacing between the stored slices
classes: null # class names with mask values or segment names; null is every one but 0
background: null # the other values or segment names allowed in masks; null allows any
binary_is_the_class: false # treat any single mask value as the only class
channel: null # the channel of an nnU-Net data set
plane: auto # the plane in which volumes are sliced
window: null # [lowest, highest] in the modality's units; null uses each image's percentiles
phantom: null # the `_target_` that generates synthetic data
