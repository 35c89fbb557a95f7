# Texture: the Bayesian classifier, a full-covariance Gaussian a class
_target_: medexp.models.gaussian_bayes.GaussianBayes
shrinkage: 0.001 # of the covariances, towards the identity
