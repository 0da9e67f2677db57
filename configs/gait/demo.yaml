# Synthetic walkers: about a minute on two cores, no download
model:
  class_path: lit_tasks.gait.GaitRecognition
  init_args:
    net:
      class_path: lit_tasks.gait.GaitBase
      init_args: {width: 8, parts: 8, embedding_size: 32, dropout: 0.05}
    lr: 0.01
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.05}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.gait.GaitDataModule
  init_args:
    root: ":synthetic:"
    val_subjects: 20
    frame_size: 32
    frames: 4
    sequences_per_subject: 3
    batch_size: 36
    augmentations:
      - class_path: lit_tasks.core.RandomAffine
        init_args: {degrees: 3, shift: 0.02, probability: 0.3}
trainer:
  max_steps: 500
  val_check_interval: 200
