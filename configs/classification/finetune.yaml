# Your own photos, from a pretrained DINOv2: about a minute on a CPU
model:
  class_path: lit_tasks.classification.ImageClassification
  init_args:
    net:
      class_path: lit_tasks.classification.TimmNet
      init_args: {name: vit_small_patch14_dinov2.lvd142m, pretrained: true}
    layer_decay: 0.7
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.05}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Cosine
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.classification.ClassificationDataModule
# The image size, the length, the rate and whether the backbone learns follow from the data.
# Raise it for a better model.
effort: 1
