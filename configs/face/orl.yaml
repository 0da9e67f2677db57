# ORL, or any small set of identity folders, from an ImageNet ResNet-18: a minute on a CPU
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.GridNet
      init_args: {backbone: resnet18.a1_in1k, pretrained: true, stage: -3, grid: [4, 3]}
    margin:
      class_path: lit_tasks.face.Margin
      init_args: {scale: 32, m2: 0, m3: 0.3}
    lr: 0.001
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.05}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.face.FaceDataModule
  init_args:
    image_size: [112, 96]
    batch_size: 30
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomAffine
        init_args: {degrees: 12, zoom: 0.12, shift: 0.08}
      - class_path: lit_tasks.core.RandomLighting
        init_args: {brightness: 0.2, contrast: 0.2}
      - class_path: lit_tasks.core.RandomErase
        init_args: {probability: 0.25}
trainer:
  max_steps: 300
  val_check_interval: 100
