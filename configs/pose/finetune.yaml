# Any COCO-format keypoint set, from an ImageNet ResNet-18: minutes on a CPU
model:
  class_path: lit_tasks.pose.PoseEstimation
  init_args:
    net:
      class_path: lit_tasks.pose.DeconvNet
      init_args: {backbone: resnet18.a1_in1k, pretrained: true, stage: -2, deconv_widths: [128, 64]}
    codec:
      class_path: lit_tasks.pose.UDPCodec
      init_args: {sigma: 1.5}
    lr: 0.002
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
    # With one subject an image, predict then needs no boxes.
    whole_frames: auto
    augmentations:
      - class_path: lit_tasks.core.RandomLighting
# The length, the batch and the validations follow from the data. Raise it for a better model.
effort: 1
