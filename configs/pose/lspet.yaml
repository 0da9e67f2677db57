# Leeds Sports Pose Extended, from the first nine blocks of DINOv2-S: minutes on two cores
model:
  class_path: lit_tasks.pose.PoseEstimation
  init_args:
    net:
      class_path: lit_tasks.pose.DeconvNet
      init_args:
        backbone: vit_small_patch14_dinov2.lvd142m
        pretrained: true
        stage: 8
        deconv_widths: [128, 64]
        options: {img_size: 112}
    codec:
      class_path: lit_tasks.pose.UDPCodec
      init_args: {sigma: 1.5}
    flip_test: true
    lr: 0.003
    backbone_lr_scale: 0.03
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
    image_size: 112
    padding: 1.1
    batch_size: 14
    augmentations:
      - class_path: lit_tasks.core.RandomLighting
trainer:
  max_steps: 740
  val_check_interval: 740
