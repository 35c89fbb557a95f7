# Landmarks: any points, without angles: landmarks.csv, or a CVAT, COCO, LabelMe or YOLO-pose export
root: null
subject_column: null # the manifest column that identifies the subject; null detects it
images: null # where the images are, if not below root
spacing_mm: null # one number, or [x, y], in place of the files' own
format: auto # the label format
points: null # the point names; null is all in the labels
names: {} # maps a point name to its name in the labels
pairs: null # points that swap in a mirrored image; null forbids mirroring
rescale: false # accept labels from resized copies; stretch also allows another aspect ratio
origin: auto # the position of (0, 0) in the top-left pixel
exif_frame: null # the labels' frame in images with an EXIF orientation; null infers it
original_size: null # [width, height] before Roboflow stretched the images
yolo_class: 0 # the YOLO class to read
anatomy: null # the `_target_` that defines angles and grades
phantom: null
