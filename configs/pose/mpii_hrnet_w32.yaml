# HRNet's MPII recipe: W32
model:
  class_path: lit_tasks.pose.PoseEstimation
  init_args:
    net:
      class_path: lit_tasks.pose.HRNet
      init_args: {width: 32, pretrained: true}
    codec:
      class_path: lit_tasks.pose.HRNetCodec
      init_args: {sigma: 2}
    loss:
      class_path: lit_tasks.pose.HeatmapMSE
      init_args: {form: hrnet}
    flip_test: true
    lr: 0.001
    optimizer:
      class_path: torch.optim.Adam
      init_args: {weight_decay: 0}
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {milestones: [170 epochs, 200 epochs]}
    compile: true
data:
  class_path: lit_tasks.pose.PoseDataModule
  init_args:
    batch_size: 128
    exif: stored
    image_size: 256
    convention: hrnet
    draws: clipped_normal
    degrees: 60
    zoom: 0.25
    shift: 0
    half_body: 0
trainer:
  max_epochs: 210
checkpoints:
  monitor: val/pckh
