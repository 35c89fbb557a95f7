# Landmarks, segmentation, echo: each training image or clip is turned, zoomed, shifted and brightened anew
warped: 1.0 # the fraction of samples that get rotation, zoom, stretch and shift
rotation_deg: 15 # maximum rotation
zoom: 0.15 # maximum relative change of size
stretch: 0.15 # the same, of the width alone
shift: 0.08 # maximum translation, as a fraction of the side
gamma: 0.4 # maximum absolute logarithm of the gamma exponent
contrast: 0.2 # maximum change of contrast
brightness: 0.1 # maximum offset, as a fraction of the window
mirror: false # only if no class has a side; landmarks need dataset.pairs
