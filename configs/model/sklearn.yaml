# Texture: any scikit-learn classifier, as in model.estimator=RandomForestClassifier +model.params.max_depth=5
_target_: medexp.models.sklearn_classifier.create_classifier
estimator: LogisticRegression # a scikit-learn classifier's name
params: {} # its arguments
search: {} # a parameter grid for nested cross-validation, as in '+model.search.C=[0.1,1,10]'
