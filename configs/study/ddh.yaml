# Kim et al. 2023: networks, depth and augmentation for hip landmarks, on X-ray and ultrasound
title: Hip landmarks on X-ray and ultrasound, after Kim et al. 2023
source: Kim et al. 2023, on their own data; they head their OKS "training"

data:
  xray: ddh_xray
  ultrasound: ddh_ultrasound

budgets:
  # 24 recipes at the quick budget of one run would take a day on 2 cores.
  quick:
    folds: [0, 1, 2]
    overrides: task.image.size=64 trainer.max_epochs=3 trainer.epoch_samples=1024 trainer.batch_size=16

# The paper gives one OKS with a 95% interval, which is read here as t over its folds.
metrics:
  Validation OKS: &validation { key: val/oks, scale: 100, digits: 2, interval: folds }
  Test OKS: &test { key: test/oks, scale: 100, digits: 2 }

tables:
  table1:
    title: "Table 1: networks, without augmentation (OKS in %)"
    overrides: augmentation=none
    columns: &modalities
      X-ray: { data: xray }
      Ultrasound: { data: ultrasound }
    rows:
      AlexNet: model=alexnet
      VGG16: model=vgg16
      ResNet50: model=resnet50
    published:
      Test OKS:
        AlexNet: [7.04 ± 2.58, 17.13 ± 3.42]
        VGG16: [3.96 ± 1.41, 5.43 ± 1.52]
        ResNet50: [29.74 ± 4.06, 43.91 ± 6.63]

  table2:
    title: "Table 2: ResNet depth, with simple augmentation (OKS in %)"
    overrides: augmentation=simple
    columns: *modalities
    rows:
      ResNet18: model=resnet18
      ResNet34: model=resnet34
      ResNet50: model=resnet50
      ResNet101: model=resnet101
      ResNet152: model=resnet152
    published:
      Test OKS:
        ResNet18: [44.47 ± 6.00, 70.62 ± 6.83]
        ResNet34: [54.82 ± 8.24, 75.23 ± 6.35]
        ResNet50: [63.78 ± 7.71, 75.11 ± 6.34]
        ResNet101: [57.58 ± 9.41, 75.46 ± 5.36]
        ResNet152: [67.73 ± 10.12, 77.88 ± 6.00]

  table3:
    title: "Table 3: complex augmentation (OKS in %)"
    note: &backbone The network is ResNet152 at the paper budget, as published, and ResNet18 at the others.
    columns: *modalities
    rows:
      Simple: augmentation=simple
      Simple + GN: augmentation=simple_noise
      Simple + RBC: augmentation=simple_brightness
      Simple + ET: augmentation=simple_elastic
    published:
      Test OKS:
        Simple: [67.23 ± 10.12, 77.88 ± 6.00] # as in its text; its Table 2 has 67.73
        Simple + GN: [67.92 ± 12.31, 76.80 ± 6.16]
        Simple + RBC: [73.09 ± 9.92, 80.20 ± 5.82]
        Simple + ET: [86.54 ± 5.18, 80.26 ± 5.60]

  table4:
    title: "Table 4: the final recipe (OKS in %)"
    note: *backbone
    columns: *modalities
    metrics:
      Mean shape: { key: test/mean_shape_oks, scale: 100, digits: 2 } # what ignoring the image scores
      Validation OKS: *validation
      Test OKS: *test
    rows:
      Simple + RBC + ET: augmentation=final
    published:
      Test OKS:
        Simple + RBC + ET: [95.33 ± 2.64, 81.21 ± 6.07]

  angles:
    title: Absolute angle errors of the final recipe, on test cases
    note: >-
      The mean shape ignores the image. The paper does not say how it found its percentages, or on which cases, so they
      may not be mean absolute errors.
    overrides: augmentation=final
    baseline: null
    rows:
      Left acetabular index:
        data: xray
        metrics:
          Mean shape (°): test/mean_shape_left_acetabular_index_error_deg
          Error (°): test/left_acetabular_index_error_deg
          Error (%): test/left_acetabular_index_error_percent
      Right acetabular index:
        data: xray
        metrics:
          Mean shape (°): test/mean_shape_right_acetabular_index_error_deg
          Error (°): test/right_acetabular_index_error_deg
          Error (%): test/right_acetabular_index_error_percent
      α:
        data: ultrasound
        metrics:
          Mean shape (°): test/mean_shape_alpha_error_deg
          Error (°): test/alpha_error_deg
          Error (%): test/alpha_error_percent
      β:
        data: ultrasound
        metrics:
          Mean shape (°): test/mean_shape_beta_error_deg
          Error (°): test/beta_error_deg
          Error (%): test/beta_error_percent
    published:
      Error (%): { Left acetabular index: 0.23, Right acetabular index: 0.25, α: 0.06, β: 0.57 }

  improved:
    title: The paper's final recipe and ours, on the same cases
    budgets:
      quick: { folds: [0], seeds: 3 } # of whole quick runs
    columns:
      X-ray: { data: xray }
      Ultrasound: { data: ultrasound }
    metrics:
      Error (px): { key: test/error_px, digits: 2 }
      OKS (%): *test
      Training (s): { key: train/seconds, digits: 0 }
    rows:
      The paper's: augmentation=final
      Improved:
        cells:
          X-ray: experiment=ddh_xray_improved
          Ultrasound: experiment=ddh_ultrasound_improved
