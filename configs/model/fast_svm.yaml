# Texture: a support vector machine with a Gaussian kernel, fast enough to map hundreds of features
_target_: medexp.models.gaussian_svm.GaussianSVM
penalty: 30.0 # C
sharpness: 0.1 # γ, times the features' total variance
