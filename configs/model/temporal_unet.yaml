# Echo: a pretrained 2D UNet that also sees each frame's neighbours, and smooths in time
defaults:
  - pretrained_unet
  - _self_

_target_: medexp.models.temporal_unet.TemporalUNet
detail: 0
