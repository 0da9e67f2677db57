# OpenGait's OU-MVLP recipe: GaitBase
model:
  class_path: lit_tasks.gait.GaitRecognition
  init_args:
    net:
      class_path: lit_tasks.gait.GaitBase
    lr: 0.1
    optimizer:
      class_path: torch.optim.SGD
      init_args: {momentum: 0.9, weight_decay: 5.0e-4}
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {milestones: [60000 steps, 80000 steps, 100000 steps]}
    compile: true
data:
  class_path: lit_tasks.gait.GaitDataModule
  init_args:
    partition: OUMVLP.json
    protocol: oumvlp
    max_frames: 720
    batch_size: 256
    sequences_per_subject: 8
trainer:
  max_steps: 120000
  val_check_interval: 10000
  sync_batchnorm: true
