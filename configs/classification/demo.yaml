# Synthetic shapes: about a minute on two cores, no download
model:
  class_path: lit_tasks.classification.ImageClassification
  init_args:
    net:
      class_path: lit_tasks.classification.ConvNet
      init_args: {widths: [32, 64, 96], depths: [1, 2, 2]}
    label_smoothing: 0.1
    lr: 0.005
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.05}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.classification.ClassificationDataModule
  init_args:
    root: ":synthetic:"
    image_size: 32
    batch_size: 48
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomShift
        init_args: {padding: 2}
trainer:
  max_epochs: 15
  check_val_every_n_epoch: 5
