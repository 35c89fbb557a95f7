# Landmarks: three convolutions and a linear layer
_target_: small_net.SmallNet
width: 16
