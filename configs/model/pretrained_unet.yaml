# Segmentation, echo: a UNet with a pretrained encoder
_target_: medexp.models.pretrained_unet.PretrainedUNet
backbone: resnet18.a1_in1k # any timm model with feature maps from stride 2
pretrained: true # true, false or a weights file
widths: ${budgets.${budget}.decoder} # decoder channels at strides 2, 4, 8, 16 and optionally 32
detail: 8 # channels at full resolution
