# Synthetic cartoon faces: about a minute on two cores, no download
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.IResNet
      init_args: {depth: 10, width: 16, image_size: &size 32, embedding_size: 64, dropout: 0.1}
    margin:
      class_path: lit_tasks.face.Margin
      init_args: {scale: 16, m2: 0.3}
    lr: 0.01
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
    root: ":synthetic:"
    image_size: *size
    align: false
    batch_size: 48
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomAffine
        init_args: {degrees: 8, zoom: 0.05, shift: 0.04}
      - class_path: lit_tasks.core.RandomLighting
trainer:
  max_epochs: 15
  check_val_every_n_epoch: 5
