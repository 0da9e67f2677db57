# Synthetic stick figures: about a minute on two cores, no download
model:
  class_path: lit_tasks.pose.PoseEstimation
  init_args:
    net:
      class_path: lit_tasks.pose.DeconvNet
      init_args: {backbone: resnet10t, stage: -2, deconv_widths: [64, 64], dropout: 0.02}
    codec:
      class_path: lit_tasks.pose.UDPCodec
      init_args: {sigma: 1.0}
    lr: 0.004
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.05}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.pose.PoseDataModule
  init_args:
    root: ":synthetic:"
    whole_frames: auto
    image_size: 64
    degrees: 20
    zoom: 0.15
    batch_size: 24
    augmentations:
      - class_path: lit_tasks.core.RandomLighting
trainer:
  max_epochs: 12
  check_val_every_n_epoch: 4
