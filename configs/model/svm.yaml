# Texture: a support vector machine with a Gaussian kernel, tuned on inner folds
_target_: medexp.models.sklearn_classifier.create_classifier
estimator: SVC
params: {}
search:
  C: [1, 10, 100]
  gamma: [0.02, 0.2]
