# The papers' recipes against ours on real echocardiograms. docs/training.md has the command and the data.
title: The papers' recipes and ours on CAMUS
overrides: budget=quick
folds: [0]
seeds: 3

data:
  points: { experiment: ddh_xray, overrides: dataset=landmarks }
  masks: { experiment: teeth_cbct, overrides: dataset=masks task.score_training=false }
  pairs: echo_clas

tables:
  landmarks:
    data: points
    metrics:
      Error (mm): { key: test/error_mm, digits: 2 }
      Training (s): &time { key: train/seconds, digits: 0 }
    rows:
      The paper's: experiment=ddh_xray
      Improved: experiment=ddh_xray_improved

  segmentation:
    title: Dice of each structure
    data: masks
    metrics:
      Cavity: { key: test/dice_1, digits: 3 }
      Myocardium: { key: test/dice_2, digits: 3 }
      Atrium: { key: test/dice_3, digits: 3 }
      Training (s): *time
    rows:
      The paper's: experiment=teeth_cbct
      Improved: experiment=teeth_cbct_improved

  echo:
    data: pairs
    metrics:
      Endo Dice: { key: test/dice_endo, digits: 3 }
      Single-plane EF error: { key: test/single_plane_ef_mae, scale: 100, digits: 2 }
      Single-plane EF correlation: { key: test/single_plane_ef_correlation, digits: 2 }
      Training (s): *time
    rows:
      The paper's: experiment=echo_clas
      Improved: experiment=echo_clas_improved
