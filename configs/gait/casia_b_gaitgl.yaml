# OpenGait's CASIA-B recipe: GaitGL
model:
  class_path: lit_tasks.gait.GaitRecognition
  init_args:
    net:
      class_path: lit_tasks.gait.GaitGL
    classifier: linear
    label_smoothing: 0
    lr: 1.0e-4
    optimizer:
      class_path: torch.optim.Adam
      init_args: {weight_decay: 5.0e-4}
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {milestones: [70000 steps]}
    compile: true
data:
  class_path: lit_tasks.gait.GaitDataModule
  init_args:
    val_subjects: 50
    protocol: casia_b
    max_frames: 720
    batch_size: 64
    sequences_per_subject: 8
    ordered: true
trainer:
  max_steps: 80000
  val_check_interval: 10000
  sync_batchnorm: true
