# AutoDL-Projects' small CIFAR-10 ViT, with its lr, attention scale and weight decay corrected
model:
  class_path: lit_tasks.classification.ImageClassification
  init_args:
    net:
      class_path: lit_tasks.classification.TimmNet
      init_args:
        name: vit_tiny_patch16_224
        options:
          img_size: 32
          patch_size: 4
          embed_dim: 32
          depth: 4
          num_heads: 4
          qkv_bias: false
          pos_drop_rate: 0.1
          proj_drop_rate: 0.1
          attn_drop_rate: 0.1
    mean: [0.491, 0.482, 0.447]
    std: [0.247, 0.244, 0.262]
    lr: 0.003
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.3}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Cosine
      init_args: {warmup: 0.05, warmup_from: 0.001, final: 0.001}
data:
  class_path: lit_tasks.classification.ClassificationDataModule
  init_args:
    train_set: {class_path: torchvision.datasets.CIFAR10, init_args: {download: true}}
    test_set: {class_path: torchvision.datasets.CIFAR10, init_args: {train: false, download: true}}
    # All 50,000 are trained on. The test set is scored, and chooses no checkpoint.
    val_share: 0
    image_size: 32
    batch_size: 256
    eval_batch_size: 500
    augmentations:
      - class_path: lit_tasks.core.RandomFlip
      - class_path: lit_tasks.core.RandomShift
        init_args: {padding: 4}
trainer:
  max_steps: 10000
  val_check_interval: 1000
