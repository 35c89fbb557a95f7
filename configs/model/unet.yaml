# Segmentation, echo: UNet
_target_: medexp.models.unet.UNet
depth: 5
width: ${budgets.${budget}.width}
deep_supervision: false
