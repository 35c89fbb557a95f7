# Stress: a deeper network of SiLU layers, narrow at its end so that it can give every point's stress
_target_: medexp.models.mlp.create_mlp
widths: [128, 128, 64]
unit: silu
