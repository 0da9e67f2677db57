# Your own folder of photos, from a pretrained timm model
model:
  class_path: lit_tasks.classification.ImageClassification
  init_args:
    net:
      class_path: lit_tasks.classification.TimmNet
      init_args: {name: resnet18.a1_in1k, pretrained: true}
    label_smoothing: 0.1
    layer_decay: 0.9
    lr: 0.002
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.05}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Cosine
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.classification.ClassificationDataModule
  init_args:
    min_crop_area: 0.35
    eval_crop: 0.9
    batch_size: 32
    eval_batch_size: 32
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomLighting
trainer:
  max_epochs: 10
