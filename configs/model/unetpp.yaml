# Segmentation, echo: UNet++
_target_: medexp.models.unetplusplus.UNetPlusPlus
depth: 5
width: ${budgets.${budget}.width}
deep_supervision: false
