# OpenGait's CASIA-B recipe: GaitSet
model:
  class_path: lit_tasks.gait.GaitRecognition
  init_args:
    net:
      class_path: lit_tasks.gait.GaitSet
    classifier: none
    lr: 0.1
    optimizer:
      class_path: torch.optim.SGD
      init_args: {momentum: 0.9, weight_decay: 5.0e-4}
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {milestones: [10000 steps, 20000 steps, 30000 steps]}
    compile: true
data:
  class_path: lit_tasks.gait.GaitDataModule
  init_args:
    val_subjects: 50
    protocol: casia_b
    max_frames: 720
    batch_size: 128
    sequences_per_subject: 16
trainer:
  max_steps: 40000
  val_check_interval: 10000
