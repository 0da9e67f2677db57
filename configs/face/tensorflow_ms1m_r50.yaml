# InsightFace-tensorflow's MS1M recipe, on IResNet-50 with its leaky ReLU and dropout
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.IResNet
      init_args: {depth: 50, activation: leaky_relu, dropout: 0.6}
    margin:
      class_path: lit_tasks.face.Margin
      init_args: {scale: 64, m2: 0.5}
    flip: unit_sum
    lr: 0.004
    # At batch 100, lr is a fifth of that and the milestones come five times as late.
    reference_batch_size: 500
    optimizer:
      class_path: torch.optim.SGD
      init_args: {momentum: 0.9, weight_decay: 5.0e-4}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {milestones: [40000 steps, 60000 steps, 80000 steps], gamma: [0.5, 0.6, 0.333333]}
    compile: true
data:
  class_path: lit_tasks.face.FaceDataModule
  init_args:
    batch_size: 100
trainer:
  max_steps: 2000000
  val_check_interval: 2000
