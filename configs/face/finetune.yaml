# Your own photos or faces, from an ImageNet ResNet-18; a tenth of the people validate if no pairs do
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.GridNet
      init_args: {backbone: resnet18.a1_in1k, pretrained: true}
    margin:
      class_path: lit_tasks.face.Margin
      init_args: {scale: 32, m2: 0, m3: 0.3}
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
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomAffine
        init_args: {degrees: 10, zoom: 0.1, shift: 0.06}
      - class_path: lit_tasks.core.RandomLighting
      - class_path: lit_tasks.core.RandomErase
# The length, the batch, the rate and the image size follow from the data.
# Raise it for a better model.
effort: 1
