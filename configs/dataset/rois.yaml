# Texture: regions of CT with any classes, from rois.csv
root: null
subject_column: null # the manifest column that identifies the subject; null detects it
images: null # where the images of rois.csv are, if not below root
spacing_mm: null # one number, or [x, y], in place of the files' own
roi_size: null # the side of ROIs cropped at x and y; null is that of pre-cropped ROIs, or 64
least_lung: 0.25 # the minimum lung fraction of an ROI; it changes no result
names: {} # renames or merges classes, as in +dataset.names.NT=normal
phantom: null
