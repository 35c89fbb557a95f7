# The best device there is, in bf16 where it has instructions for that
max_epochs: ${budgets.${budget}.max_epochs} # the number of epochs
epoch_samples: ${budgets.${budget}.epoch_samples} # samples per epoch, from successive shuffles; null is the whole training set
batch_size: ${budgets.${budget}.batch_size} # the global batch size
lr: ${budgets.${budget}.lr} # the learning rate
schedule: ${budgets.${budget}.schedule} # cosine warms up for 5% of the steps; step divides lr by 10 for the last sixth
plateau_patience: 10 # ReduceLROnPlateau's patience
plateau_factor: 0.1 # ReduceLROnPlateau's factor
optimizer: adam # adam, adamw or adamax
weight_decay: 0.0 # the optimizer's weight decay
precision: auto # auto is bf16 where the hardware supports it, else fp32
accelerator: auto # the device type
devices: 1 # GPUs or CPU processes that share each batch
compile: auto # torch.compile; auto is for 10,000 steps or more on CUDA
cpu_kernels: true # faster convolutions, equal up to rounding; false runs the model as written
