# arcface_torch's WebFace42M recipe for 64 GPUs: ViT-B, CosFace on 30% of the centres
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.FaceViT
      init_args:
        {width: 512, depth: 24, drop_path: 0.05, mask_ratio: 0.05, checkpoint_activations: true}
    margin:
      class_path: lit_tasks.face.Margin
      init_args: {scale: 64, m2: 0, m3: 0.4}
    sample_rate: 0.3
    clip_head: false
    lr: 0.001
    reference_batch_size: 24576
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.1}
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 4 epochs, warmup_from: 0}
    compile: true
data:
  class_path: lit_tasks.face.FaceDataModule
  init_args:
    batch_size: 24576
trainer:
  max_epochs: 40
  val_check_interval: 2000
  gradient_clip_val: 5
