# Fashion-MNIST from its IDX files, with a small CNN: minutes on a CPU
model:
  class_path: lit_tasks.classification.ImageClassification
  init_args:
    net:
      class_path: lit_tasks.classification.ConvNet
      init_args: {in_channels: 1, widths: [32, 64, 128], depths: [2, 2, 2]}
    label_smoothing: 0.1
    lr: 0.005
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.1}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.classification.ClassificationDataModule
  init_args:
    image_size: 28
    channels: 1
    batch_size: 128
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
trainer:
  max_epochs: 10
  check_val_every_n_epoch: 5
