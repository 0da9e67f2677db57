# Leeds Sports Pose Extended, from an ImageNet ResNet-18: under ten minutes on two cores
model:
  class_path: lit_tasks.pose.PoseEstimation
  init_args:
    net:
      class_path: lit_tasks.pose.DeconvNet
      init_args: {backbone: resnet18.a1_in1k, pretrained: true, stage: -2, deconv_widths: [128, 64]}
    codec:
      class_path: lit_tasks.pose.UDPCodec
      init_args: {sigma: 1.5}
    flip_test: true
    lr: 0.003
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
    image_size: 128
    padding: 1.1
    batch_size: 14
    augmentations:
      - class_path: lit_tasks.core.RandomLighting
trainer:
  max_steps: 3400
  val_check_interval: 850
