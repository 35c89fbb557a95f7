# Segmentation, echo: UNet3+
_target_: medexp.models.unet3plus.UNet3Plus
depth: 5
width: ${budgets.${budget}.width}
deep_supervision: false
