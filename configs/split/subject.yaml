# By subject: 20% of subjects are the test set, and the rest make the folds
unit: subject # the unit that is assigned to folds
test_by_subject: false # with unit=case, still hold out whole subjects for testing
subject: auto # labels ignores shared PatientIDs; image treats each image as a subject
given: true # use the data's own split, if it has one
test_fraction: 0.2 # the fraction held out for testing
folds: ${budgets.${budget}.folds} # the number of cross-validation folds
seed: 0 # seeds the split
