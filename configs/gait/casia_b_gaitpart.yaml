# OpenGait's CASIA-B recipe: GaitPart
model:
  class_path: lit_tasks.gait.GaitRecognition
  init_args:
    net:
      class_path: lit_tasks.gait.GaitPart
    classifier: none
    lr: 1.0e-4
    optimizer:
      class_path: torch.optim.Adam
      init_args: {weight_decay: 0}
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {milestones: [100000 steps]}
    compile: true
data:
  class_path: lit_tasks.gait.GaitDataModule
  init_args:
    val_subjects: 50
    protocol: casia_b
    max_frames: 720
    batch_size: 128
    sequences_per_subject: 16
    ordered: true
    skipped_frames: 10
trainer:
  max_steps: 120000
  val_check_interval: 10000
