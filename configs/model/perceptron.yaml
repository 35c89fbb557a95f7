# Stress: a network of dense layers
_target_: medexp.models.mlp.create_mlp
widths: [128, 128] # hidden layer sizes
unit: softplus # the activation: softplus or silu
