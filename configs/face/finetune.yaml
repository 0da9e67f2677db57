# Your own aligned faces, from an ImageNet ResNet-18; a tenth of the people validate if no pairs do
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.GridNet
      init_args: {backbone: resnet18.a1_in1k, pretrained: true}
    margin:
      class_path: lit_tasks.face.Margin
      init_args: {scale: 32, m2: 0, m3: 0.3}
    lr: 0.001
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.05}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.face.FaceDataModule
  init_args:
    val_identities: 0.1
    batch_size: 32
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomAffine
        init_args: {degrees: 10, zoom: 0.1, shift: 0.06}
      - class_path: lit_tasks.core.RandomLighting
      - class_path: lit_tasks.core.RandomErase
trainer:
  # Sized for a few hundred images on a CPU. Raise it for more data.
  max_steps: 400
  val_check_interval: 100
