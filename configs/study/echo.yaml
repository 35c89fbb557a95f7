# CLAS against a frame-by-frame U-Net: contours, volumes, EF and consistency in time, and an ablation of its losses
title: Ejection fraction from sparse labels with CLAS
source: The README of the authors' code for Wei et al. 2020, on the 50 test patients of CAMUS's older release. Its U-Net is the challenge's, and it does not say which disc height it used
experiment: echo_clas
# CAMUS's newer release names its own validation patients, which leaves one fold. So runs differ in their seeds.
folds: [0]
seeds: 3

budgets:
  smoke:
    seeds: 2

# Which metrics there are depends on the data: on a spacing, both views, sequences and their labels, and true motion.
tables:
  segmentation:
    title: Contours at end-diastole (ED) and end-systole (ES)
    note: HD is Hausdorff's distance, and MAD the mean distance between the contours.
    optional: true
    rows: &both
      U-Net: model=unet
      CLAS: model=clas
    columns:
      Endo, ED:
        metrics:
          Dice: { key: test/dice_endo_ed, digits: 3 }
          HD (mm): { key: test/hd_mm_endo_ed, digits: 1 }
          MAD (mm): { key: test/mad_mm_endo_ed, digits: 2 }
      Endo, ES:
        metrics:
          Dice: { key: test/dice_endo_es, digits: 3 }
          HD (mm): { key: test/hd_mm_endo_es, digits: 1 }
          MAD (mm): { key: test/mad_mm_endo_es, digits: 2 }
      Epi, ED:
        metrics:
          Dice: { key: test/dice_epi_ed, digits: 3 }
          HD (mm): { key: test/hd_mm_epi_ed, digits: 1 }
          MAD (mm): { key: test/mad_mm_epi_ed, digits: 2 }
      Epi, ES:
        metrics:
          Dice: { key: test/dice_epi_es, digits: 3 }
          HD (mm): { key: test/hd_mm_epi_es, digits: 1 }
          MAD (mm): { key: test/mad_mm_epi_es, digits: 2 }
      Atrium, ED:
        metrics:
          Dice: { key: test/dice_atrium_ed, digits: 3 }
          HD (mm): { key: test/hd_mm_atrium_ed, digits: 1 }
          MAD (mm): { key: test/mad_mm_atrium_ed, digits: 2 }
      Atrium, ES:
        metrics:
          Dice: { key: test/dice_atrium_es, digits: 3 }
          HD (mm): { key: test/hd_mm_atrium_es, digits: 1 }
          MAD (mm): { key: test/mad_mm_atrium_es, digits: 2 }
    published:
      Dice: { U-Net: [0.936, 0.912, 0.956, 0.946, 0.889, 0.918], CLAS: [0.947, 0.929, 0.961, 0.955, 0.902, 0.927] }
      HD (mm): { U-Net: [5.3, 5.5, 5.2, 5.7, 5.7, 5.3], CLAS: [4.6, 4.6, 4.8, 4.9, 5.2, 4.8] }
      MAD (mm): { U-Net: [1.7, 1.7, 1.7, 1.9, 2.2, 2.0], CLAS: [1.4, 1.4, 1.5, 1.6, 1.9, 1.8] }

  clinical:
    title: Biplane volumes and ejection fraction by CAMUS's convention
    note: >-
      Both phases have one disc height, as in CAMUS's newer release. That underestimates EF, and is used here only for comparison
      with the published figures. Bias and SD are of prediction minus reference. A bias's p is for the signed difference.
    optional: true
    rows: *both
    columns:
      EDV (ml):
        metrics:
          Correlation: { key: test/camus_edv_ml_correlation, digits: 3 }
          Bias: { key: test/camus_edv_ml_bias, digits: 1 }
          SD: { key: test/camus_edv_ml_sd, digits: 1 }
      ESV (ml):
        metrics:
          Correlation: { key: test/camus_esv_ml_correlation, digits: 3 }
          Bias: { key: test/camus_esv_ml_bias, digits: 1 }
          SD: { key: test/camus_esv_ml_sd, digits: 1 }
      EF (%):
        metrics:
          Correlation: { key: test/camus_ef_correlation, digits: 3 }
          Bias: { key: test/camus_ef_bias, scale: 100, digits: 1 }
          SD: { key: test/camus_ef_sd, scale: 100, digits: 1 }
    published:
      Correlation: { U-Net: [0.926, 0.960, 0.845], CLAS: [0.958, 0.979, 0.926] }
      Bias: { U-Net: [7.2, 4.4, 0.1], CLAS: [-0.7, 0.0, -0.1] }
      SD: { U-Net: [15.6, 10.2, 7.3], CLAS: [15.1, 8.4, 6.7] }

  textbook:
    title: Biplane volumes and ejection fraction
    note: Simpson's method, with each phase's own axis. Bias and SD are of prediction minus reference.
    optional: true
    rows: *both
    columns:
      EDV (ml):
        metrics:
          Correlation: { key: test/edv_ml_correlation, digits: 3 }
          Bias: { key: test/edv_ml_bias, digits: 1 }
          SD: { key: test/edv_ml_sd, digits: 1 }
      ESV (ml):
        metrics:
          Correlation: { key: test/esv_ml_correlation, digits: 3 }
          Bias: { key: test/esv_ml_bias, digits: 1 }
          SD: { key: test/esv_ml_sd, digits: 1 }
      EF (%):
        metrics:
          Correlation: { key: test/ef_correlation, digits: 3 }
          Bias: { key: test/ef_bias, scale: 100, digits: 1 }
          SD: { key: test/ef_sd, scale: 100, digits: 1 }

  single_plane:
    title: Single-plane volumes and ejection fraction
    note: From the four-chamber view, where there is one. Each phase has its own axis.
    optional: true
    rows: *both
    columns:
      EDV (ml):
        metrics:
          Correlation: { key: test/single_plane_edv_ml_correlation, digits: 3 }
          Bias: { key: test/single_plane_edv_ml_bias, digits: 1 }
          SD: { key: test/single_plane_edv_ml_sd, digits: 1 }
      ESV (ml):
        metrics:
          Correlation: { key: test/single_plane_esv_ml_correlation, digits: 3 }
          Bias: { key: test/single_plane_esv_ml_bias, digits: 1 }
          SD: { key: test/single_plane_esv_ml_sd, digits: 1 }
      EF (%):
        metrics:
          Correlation: { key: test/single_plane_ef_correlation, digits: 3 }
          Bias: { key: test/single_plane_ef_bias, scale: 100, digits: 1 }
          SD: { key: test/single_plane_ef_sd, scale: 100, digits: 1 }

  failures:
    title: Patients with an ED or ES frame in which no cavity was found
    note: They stay in the other tables, where one can dominate a correlation or SD.
    rows: *both
    metrics:
      Share (%): { key: test/no_cavity, scale: 100, digits: 1 }

  time:
    title: The frames between ED and ES
    note: >-
      Inconsistency is how far a frame's cavity area lies from its neighbours' mean, and the curve's error how far from the
      reference's, both as shares of the largest area. A frozen mask has no inconsistency, so the aim is the reference's.
    optional: true
    rows:
      U-Net:
        overrides: model=unet
        metrics: &between
          Inconsistency (%): &inconsistency { key: test/inconsistency, scale: 100, digits: 2 }
          Curve's error (%): { key: test/area_curve_error, scale: 100, digits: 2 }
          Endo Dice: { key: test/middle_dice_endo, digits: 3 }
      CLAS:
        overrides: model=clas
        metrics:
          <<: *between
          Tracking error (mm): &tracking { key: test/tracking_error_mm, digits: 2 }
      The reference:
        overrides: model=clas
        metrics:
          Inconsistency (%): { key: test/reference_inconsistency, scale: 100, digits: 2 }
      Zero motion:
        overrides: model=clas
        metrics:
          Tracking error (mm): { key: test/zero_motion_tracking_error_mm, digits: 2 }

  ablation:
    title: CLAS with some of its losses
    optional: true
    overrides: model=clas
    metrics:
      Endo Dice: { key: test/dice_endo, digits: 3 }
      EF correlation: { key: test/ef_correlation, digits: 3 }
      Inconsistency (%): *inconsistency
      Tracking error (mm): *tracking
    rows:
      SGA: task.loss.ota=0 task.loss.sgs=0 task.loss.ots=0
      SGA + OTA: task.loss.sgs=0 task.loss.ots=0
      SGA + OTA + SGS: task.loss.ots=0
      SGA + OTA + OTS: task.loss.sgs=0
      All four: ""

  improved:
    title: The paper's recipe and ours, on the same patients
    note: EF errors are mean absolute ones, in percentage points.
    optional: true
    metrics:
      Endo Dice: { key: test/dice_endo, digits: 3 }
      EF error: { key: test/ef_mae, scale: 100, digits: 2 }
      Single-plane EF error: { key: test/single_plane_ef_mae, scale: 100, digits: 2 }
      Inconsistency (%): *inconsistency
      Curve's error (%): { key: test/area_curve_error, scale: 100, digits: 2 }
      Training (s): { key: train/seconds, digits: 0 }
    rows:
      The paper's: experiment=echo_clas
      Improved: experiment=echo_clas_improved
