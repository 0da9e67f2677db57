# CASIA-A with a narrow GaitBase, scored across views on the last 10 people: minutes on a CPU
model:
  class_path: lit_tasks.gait.GaitRecognition
  init_args:
    net:
      class_path: lit_tasks.gait.GaitBase
      init_args: {width: 16, strides: [2, 2, 1, 1, 1], parts: 8, embedding_size: 128}
    triplet_margin: 1.0
    distance: cosine
    lr: 0.003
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
    remove_specks: true
    val_subjects: 10
    gallery_types: [nm-01, nm-02]
    frames: 4
    sequences_per_subject: 3
    batch_size: 24
    reshape_subjects: 0.08
    augmentations:
      - class_path: lit_tasks.core.RandomErase
        init_args: {probability: 0.3}
trainer:
  max_steps: 700
  val_check_interval: 700
