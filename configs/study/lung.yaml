# The Bayesian classifier with folds by subject and by ROI, and feature families against classifiers
title: Obstructive lung disease from HRCT texture
source: Park et al. 2007, on their 265 ROIs, with folds by ROI and as means over the folds
experiment: lung_texture

tables:
  table2:
    title: "Table 2: sensitivity and specificity for each class"
    note: n counts runs; the CSV file has the ROIs and subjects behind each figure.
    baseline: null
    columns:
      By subject: split=subject
      By ROI: split=paper
    rows:
      "{class}":
        metrics:
          Sensitivity (%): { key: "test/sensitivity_{class}", scale: 100, digits: 1 }
          Specificity (%): { key: "test/specificity_{class}", scale: 100, digits: 1 }
    published:
      Sensitivity (%):
        normal: [null, 84.9]
        bronchiolitis_obliterans: [null, 83.8]
        mild_emphysema: [null, 77.0]
        severe_emphysema: [null, 95.8]
      Specificity (%):
        normal: [null, 95.5]
        bronchiolitis_obliterans: [null, 92.4]
        mild_emphysema: [null, 93.3]
        severe_emphysema: [null, 95.5]

  leak:
    title: What folds by ROI add, by letting a subject be on both sides
    note: Where the data names its own test cases, the folds do not touch them; split.given=false pools all.
    metrics:
      Accuracy (%): &accuracy { key: test/accuracy, scale: 100, digits: 1 }
      Mean sensitivity (%): { key: test/mean_sensitivity, scale: 100, digits: 1 }
      Kappa: &kappa { key: test/kappa, digits: 3 }
    rows:
      By subject: split=subject
      By ROI: split=paper
    published:
      Mean sensitivity (%): { By ROI: 85.3 }
      Kappa: { By ROI: 0.779 }

  features:
    title: Feature families and classifiers, with folds by subject
    metrics:
      Accuracy (%): *accuracy
      Kappa: *kappa
    columns:
      Bayes: model=bayes
      Naive Bayes: model=naive_bayes
      SVM: model=svm
    rows:
      All 13: ""
      Histogram: task.families=histogram
      Gradient: task.families=gradient
      Run length: task.families=run_length
      Co-occurrence: task.families=cooccurrence

  improved:
    title: The paper's recipe and ours, on the same folds by subject
    note: Neither draws anything at random, so each seed draws the folds anew.
    overrides: split.seed=${seed}
    budgets:
      paper: &three { seeds: 3 }
      quick: *three
    metrics:
      Accuracy (%): *accuracy
      Kappa: *kappa
      Training (s): { key: train/seconds, digits: 2 }
    rows:
      The paper's: experiment=lung_texture
      Improved: experiment=lung_texture_improved
