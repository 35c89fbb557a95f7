# Texture: Gaussian naive Bayes
_target_: medexp.models.sklearn_classifier.create_classifier
estimator: GaussianNB
