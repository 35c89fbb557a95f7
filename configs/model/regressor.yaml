# Landmarks: the experiment's backbone for the budget
_target_: medexp.models.coordinate_regressor.CoordinateRegressor
backbone: ${budgets.${budget}.backbone} # alexnet, or any timm model
pretrained: false # true, false or a weights file
