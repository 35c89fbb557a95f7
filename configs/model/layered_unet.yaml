# Segmentation, echo: the Layered UNet
_target_: medexp.models.layered_unet.LayeredUNet
depth: 5 # resolution levels; also in unet, unetpp and unet3plus
width: ${budgets.${budget}.width} # base channels; also in those
convs: 2 # convolutions per decoder node
deep_supervision: true # train auxiliary heads; also in those
