# OpenGait's Gait3D recipe: DeepGaitV2
model:
  class_path: lit_tasks.gait.GaitRecognition
  init_args:
    net:
      class_path: lit_tasks.gait.DeepGaitV2
      init_args: {mode: p3d, depths: [1, 4, 4, 1]}
    lr: 0.1
    optimizer:
      class_path: torch.optim.SGD
      init_args: {momentum: 0.9, weight_decay: 5.0e-4}
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {milestones: [20000 steps, 40000 steps, 50000 steps]}
    compile: true
data:
  class_path: lit_tasks.gait.GaitDataModule
  init_args:
    partition: Gait3D.json
    protocol: gait3d
    max_frames: 720
    batch_size: 128
    sequences_per_subject: 4
    ordered: true
    skipped_frames: 4
    augmentations:
      - class_path: lit_tasks.gait.RandomPerspective
        init_args: {probability: 0.2}
      - class_path: lit_tasks.core.RandomFlip
        init_args: {probability: 0.2}
      - class_path: lit_tasks.core.RandomAffine
        init_args: {degrees: 10, probability: 0.2, black_border: true}
trainer:
  max_steps: 60000
  val_check_interval: 10000
  sync_batchnorm: true
