# Echo: CLAS, a 3D UNet with heads for segmentation and two-way motion
_target_: medexp.models.clas.CLAS
width: ${budgets.${budget}.width} # channels of the first level
