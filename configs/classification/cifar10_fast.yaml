# CIFAR-10 on ideas from airbench: data on the device, a shallow CNN, Muon and a flip test
model:
  class_path: lit_tasks.classification.ImageClassification
  init_args:
    net:
      class_path: lit_tasks.classification.ConvNet
      init_args: {widths: [64, 256, 256], depths: [2, 2, 2]}
    mean: [0.491, 0.482, 0.447]
    std: [0.247, 0.244, 0.262]
    label_smoothing: 0.2
    flip_test: true
    lr: 0.01
    optimizer:
      class_path: timm.optim.Muon
      init_args: {weight_decay: 0.1, momentum: 0.9, nesterov: true, ns_steps: 3}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.05}
data:
  class_path: lit_tasks.classification.ClassificationDataModule
  init_args:
    train_set: {class_path: torchvision.datasets.CIFAR10, init_args: {download: true}}
    test_set: {class_path: torchvision.datasets.CIFAR10, init_args: {train: false, download: true}}
    # All 50,000 are trained on. The test set is scored, and chooses no checkpoint.
    val_share: 0
    image_size: 32
    batch_size: 1000
    eval_batch_size: 1000
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomShift
        init_args: {padding: 2}
trainer:
  max_epochs: 12
  check_val_every_n_epoch: 12
