# The Layered UNet against UNet, UNet++ and UNet3+, and by depth, convolutions and deep supervision
title: Teeth in cone-beam CT with the Layered UNet
source: The Layered UNet paper's text, on its three patients, split by slice. It calls these values "loss"; they are read as IoU
experiment: teeth_cbct

budgets:
  # 22 recipes at the quick budget of one run would take hours on 2 cores.
  quick:
    folds: [0, 1, 2]
    overrides: task.image.size=64 trainer.max_epochs=3 trainer.epoch_samples=256

tables:
  table2:
    title: "Table 2: IoU and size of each network, with and without deep supervision (DSV)"
    baseline: UNet3+, DSV
    metrics:
      Train: { key: train/iou, digits: 3, interval: folds }
      Validation: { key: val/iou, digits: 3, interval: folds }
      Test: { key: test/iou, digits: 3 }
      Parameters (M): { key: train/parameters, scale: 1.0e-6, digits: 3 }
    rows:
      UNet: model=unet model.deep_supervision=false
      UNet, DSV: model=unet model.deep_supervision=true
      UNet++: model=unetpp model.deep_supervision=false
      UNet++, DSV: model=unetpp model.deep_supervision=true
      UNet3+: model=unet3plus model.deep_supervision=false
      UNet3+, DSV: model=unet3plus model.deep_supervision=true
      Layered, 1 conv: model=layered_unet model.convs=1 model.deep_supervision=false
      Layered, 1 conv, DSV: model=layered_unet model.convs=1 model.deep_supervision=true
      Layered, 2 conv: model=layered_unet model.convs=2 model.deep_supervision=false
      Layered, 2 conv, DSV: model=layered_unet model.convs=2 model.deep_supervision=true
    published:
      Train: { "UNet3+, DSV": 0.88, "Layered, 1 conv, DSV": 0.91, "Layered, 2 conv, DSV": 0.92 }
      Validation: { "UNet3+, DSV": 0.84, "Layered, 1 conv, DSV": 0.85, "Layered, 2 conv, DSV": 0.85 }
      Test: { "UNet3+, DSV": 0.74, "Layered, 1 conv, DSV": 0.77, "Layered, 2 conv, DSV": 0.79 }

  grid:
    title: The Layered UNet by depth, convolutions a node and deep supervision (DSV)
    overrides: model=layered_unet
    baseline: Depth 5
    metrics:
      Test IoU: { key: test/iou, digits: 3 }
      Parameters (M): { key: train/parameters, scale: 1.0e-6, digits: 3 }
    columns:
      1 conv: model.convs=1 model.deep_supervision=false
      1 conv, DSV: model.convs=1 model.deep_supervision=true
      2 conv: model.convs=2 model.deep_supervision=false
      2 conv, DSV: model.convs=2 model.deep_supervision=true
    rows:
      Depth 2: model.depth=2
      Depth 3: model.depth=3
      Depth 4: model.depth=4
      Depth 5: model.depth=5

  improved:
    title: The paper's recipe and ours, on the same cases
    budgets:
      quick: { folds: [0], seeds: 3 } # of whole quick runs
    metrics:
      IoU: { key: test/iou, digits: 3 }
      Dice: { key: test/dice, digits: 3 }
      Training (s): { key: train/seconds, digits: 0 }
    rows:
      The paper's: experiment=teeth_cbct
      Improved: experiment=teeth_cbct_improved
