# CIFAR-10 on ideas from airbench: data on the device, whitened patches, Muon and a flip test
model:
  class_path: lit_tasks.classification.ImageClassification
  init_args:
    net:
      class_path: lit_tasks.classification.WhitenedNet
    mean: [0.491, 0.482, 0.447]
    std: [0.247, 0.244, 0.262]
    label_smoothing: 0.2
    flip_test: true
    lr: 0.06
    optimizer:
      class_path: lit_tasks.core.Muon
      init_args: {filter_lr_scale: 3, momentum: 0.65, betas: [0.85, 0.95], weight_decay: 0.2}
    schedule:
      class_path: lit_tasks.core.Polynomial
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
        init_args: {padding: 2, reflect: true}
trainer:
  max_steps: 410
  val_check_interval: 410
