# The femurs' eigenvalues and the stress's singular values, and the surrogate with and without the force
title: A neural surrogate for the stress in hip cartilage
source: Liu et al. 2019, on one random split of their 794 cases. Their ± is not defined, and is no confidence interval
experiment: hip_stress
# The paper's 90/10 split, drawn anew for each seed. Cases of one subject still stay together.
overrides: split.test_fraction=0.1 split.seed=${seed}
folds: [0]
seeds: 5

budgets:
  smoke:
    seeds: 2

tables:
  table1:
    title: "Table 1: eigenvalues of the training femurs' PCA, in squared units of length"
    optional: true
    baseline: null
    rows:
      "1": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_1, digits: 2 } } }
      "2": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_2, digits: 2 } } }
      "3": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_3, digits: 2 } } }
      "4": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_4, digits: 2 } } }
      "5": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_5, digits: 2 } } }
      "6": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_6, digits: 2 } } }
      "7": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_7, digits: 2 } } }
      "8": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_8, digits: 2 } } }
      "9": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_9, digits: 2 } } }
      "10": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_10, digits: 2 } } }
      "11": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_11, digits: 2 } } }
      "12": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_12, digits: 2 } } }
      "13": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_13, digits: 2 } } }
      "14": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_14, digits: 2 } } }
      "15": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_15, digits: 2 } } }
      "16": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_16, digits: 2 } } }
      "17": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_17, digits: 2 } } }
      "18": { metrics: { Eigenvalue: { key: train/femur_eigenvalue_18, digits: 2 } } }

  table2:
    title: "Table 2: singular values of the training cases' stress, and how many make up their sum"
    optional: true
    baseline: null
    rows:
      "1": { metrics: { Value: { key: train/stress_singular_value_1, digits: 1 } } }
      "2": { metrics: { Value: { key: train/stress_singular_value_2, digits: 1 } } }
      "3": { metrics: { Value: { key: train/stress_singular_value_3, digits: 1 } } }
      "4": { metrics: { Value: { key: train/stress_singular_value_4, digits: 1 } } }
      "5": { metrics: { Value: { key: train/stress_singular_value_5, digits: 1 } } }
      "6": { metrics: { Value: { key: train/stress_singular_value_6, digits: 1 } } }
      "7": { metrics: { Value: { key: train/stress_singular_value_7, digits: 1 } } }
      "8": { metrics: { Value: { key: train/stress_singular_value_8, digits: 1 } } }
      "9": { metrics: { Value: { key: train/stress_singular_value_9, digits: 1 } } }
      "10": { metrics: { Value: { key: train/stress_singular_value_10, digits: 1 } } }
      "11": { metrics: { Value: { key: train/stress_singular_value_11, digits: 1 } } }
      "12": { metrics: { Value: { key: train/stress_singular_value_12, digits: 1 } } }
      "13": { metrics: { Value: { key: train/stress_singular_value_13, digits: 1 } } }
      "14": { metrics: { Value: { key: train/stress_singular_value_14, digits: 1 } } }
      "15": { metrics: { Value: { key: train/stress_singular_value_15, digits: 1 } } }
      "16": { metrics: { Value: { key: train/stress_singular_value_16, digits: 1 } } }
      "17": { metrics: { Value: { key: train/stress_singular_value_17, digits: 1 } } }
      "18": { metrics: { Value: { key: train/stress_singular_value_18, digits: 1 } } }
      "19": { metrics: { Value: { key: train/stress_singular_value_19, digits: 1 } } }
      "20": { metrics: { Value: { key: train/stress_singular_value_20, digits: 1 } } }
      Share of the first 20: { metrics: { Share (%): { key: train/stress_share_20, scale: 100, digits: 2 } } }
      Share of the first 40: { metrics: { Share (%): { key: train/stress_share_40, scale: 100, digits: 2 } } }
      Needed for 99%: { metrics: { Count: { key: train/stress_rank_990, digits: 0 } } }
      Needed for 99.5%: { metrics: { Count: { key: train/stress_rank_995, digits: 0 } } }
      Needed for 99.9%: { metrics: { Count: { key: train/stress_rank_999, digits: 0 } } }
    published:
      Share (%): { Share of the first 20: 94.03, Share of the first 40: 96.95 }
      Count: { Needed for 99%: 97, Needed for 99.5%: 140, Needed for 99.9%: 245 }

  tables3and4:
    title: "Tables 3 and 4: errors on the cartilage's own points, with and without the force"
    note: The coding alone is the error of a true field after the paper's regridding and stress code, and back.
    metrics:
      MAE (MPa): { key: test/mae_mpa, digits: 3 }
      NMAE (%): { key: test/nmae, scale: 100, digits: 2 }
      Its SD over cases: { key: test/nmae_spread, scale: 100, digits: 2 }
      Peak error (MPa): { key: test/peak_error_mpa, digits: 3 }
    rows:
      Shape and force: task.force=true
      Shape alone: task.force=false
      The coding alone:
        metrics:
          MAE (MPa): { key: test/coding_mae_mpa, digits: 3 }
          NMAE (%): { key: test/coding_nmae, scale: 100, digits: 2 }
          Peak error (MPa): { key: test/coding_peak_error_mpa, digits: 3 }
      The mean field:
        metrics:
          MAE (MPa): { key: test/mean_field_mae_mpa, digits: 3 }
          NMAE (%): { key: test/mean_field_nmae, scale: 100, digits: 2 }
          Peak error (MPa): { key: test/mean_field_peak_error_mpa, digits: 3 }
    published:
      MAE (MPa): { Shape and force: 0.11 ± 0.22, Shape alone: 0.09 ± 0.16 }
      NMAE (%): { Shape and force: 5.07 ± 4.47, Shape alone: 4.11 ± 3.16 }

  improved:
    title: The paper's recipe and ours, on the same splits
    metrics:
      MAE (MPa): &mae { key: test/mae_mpa, digits: 4 }
      NMAE (%): &nmae { key: test/nmae, scale: 100, digits: 3 }
      Peak error (MPa): &peak { key: test/peak_error_mpa, digits: 4 }
      Training (s): { key: train/seconds, digits: 1 }
    rows:
      The paper's: experiment=hip_stress
      Improved: experiment=hip_stress_improved

  force:
    title: What the force contributes to our recipe
    overrides: experiment=hip_stress_improved
    metrics:
      MAE (MPa): *mae
      NMAE (%): *nmae
      Peak error (MPa): *peak
    rows:
      Shape alone: task.force=false
      With the force's size: task.force=size
      With its direction: task.force=direction
      With both: task.force=true
