# ImageNet ResNet-50 on the recipe of torchvision's IMAGENET1K_V2 weights
model:
  class_path: lit_tasks.classification.ImageClassification
  init_args:
    net:
      class_path: lit_tasks.classification.TorchvisionNet
      init_args: {name: resnet50}
    label_smoothing: 0.1
    lr: 0.5
    reference_batch_size: 1024
    optimizer:
      class_path: torch.optim.SGD
      init_args: {momentum: 0.9, weight_decay: 2.0e-5}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Cosine
      init_args: {warmup: 5 epochs, warmup_from: 0.01}
    compile: true
data:
  class_path: lit_tasks.classification.ClassificationDataModule
  init_args:
    image_size: 224
    # The short side is resized to 232.
    eval_crop: 0.9655
    train_sizes: [176]
    min_crop_area: 0.08
    sample_augmentations:
      - class_path: torchvision.transforms.v2.TrivialAugmentWide
        init_args: {interpolation: 2}  # bilinear
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomErase
        init_args: {probability: 0.1, area: [0.02, 0.33]}
    mixup: 0.2
    cutmix: 1.0
    batch_size: 1024
average:
  # torchvision's 0.99998, which it scales by the batch over the epochs.
  decay: 0.999966
trainer:
  max_epochs: 600
  check_val_every_n_epoch: 5
