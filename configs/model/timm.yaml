# Landmarks: any timm backbone, as in model=timm model.backbone=convnext_tiny
_target_: medexp.models.coordinate_regressor.CoordinateRegressor
backbone: ???
pretrained: false
