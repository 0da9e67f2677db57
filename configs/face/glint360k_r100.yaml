# arcface_torch's Glint360K recipe: IResNet-100, CosFace
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.IResNet
      init_args: {depth: 100}
    margin:
      class_path: lit_tasks.face.Margin
      init_args: {scale: 64, m2: 0, m3: 0.4}
    clip_head: false
    lr: 0.1
    reference_batch_size: 1024
    optimizer:
      class_path: torch.optim.SGD
      init_args: {momentum: 0.9, weight_decay: 1.0e-4}
    schedule:
      class_path: lit_tasks.core.Polynomial
    compile: true
data:
  class_path: lit_tasks.face.FaceDataModule
  init_args:
    val_pairs: [lfw.bin, cfp_fp.bin, agedb_30.bin]
    batch_size: 1024
trainer:
  max_epochs: 20
  val_check_interval: 2000
  gradient_clip_val: 5
