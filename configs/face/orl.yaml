# ORL, or any small set of identity folders with a pairs.txt: minutes on a CPU
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.GridNet
      init_args: {widths: [16, 64, 128], depths: [1, 1, 2], grid: [4, 3]}
    margin:
      class_path: lit_tasks.face.Margin
      init_args: {scale: 32, m2: 0, m3: 0.3}
    lr: 0.003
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
    batch_size: 60
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomAffine
        init_args: {degrees: 12, zoom: 0.12, shift: 0.08}
      - class_path: lit_tasks.core.RandomLighting
        init_args: {brightness: 0.2, contrast: 0.2}
      - class_path: lit_tasks.core.RandomErase
        init_args: {probability: 0.25}
trainer:
  max_steps: 600
  val_check_interval: 200
