# Fashion-MNIST in under a minute on two cores: three convolutions, a hidden layer and Muon
model:
  class_path: lit_tasks.classification.ImageClassification
  init_args:
    net:
      class_path: lit_tasks.classification.ConvNet
      init_args: {in_channels: 1, widths: [32, 64], depths: [1, 2], hidden: 128, image_size: 28}
    label_smoothing: 0.1
    flip_test: true
    lr: 0.01
    optimizer:
      class_path: timm.optim.Muon
      init_args:
        {weight_decay: 0.1, momentum: 0.9, nesterov: true, ns_steps: 3, betas: [0.9, 0.999], eps: 1.0e-8}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.05}
data:
  class_path: lit_tasks.classification.ClassificationDataModule
  init_args:
    image_size: 28
    channels: 1
    # All 60,000 are trained on. The test set is scored, and chooses no checkpoint.
    val_share: 0
    batch_size: 256
    eval_batch_size: 250
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
trainer:
  max_steps: 850
  val_check_interval: 850
