# Landmarks: heatmaps from a pretrained encoder, with a second look around each point and a confidence
_target_: medexp.models.heatmap_net.CoarseToFineHeatmapNet
backbone: resnet18.a1_in1k # any timm model with feature maps from stride 4
pretrained: true # true, false or a weights file
widths: ${budgets.${budget}.decoder} # decoder channels at strides 4, 8, 16 and optionally 32
overview: ${budgets.${budget}.overview} # the image side of the coarse stage
crop: ${budgets.${budget}.crop} # the crop side of the fine stage, in pixels of task.image.size
