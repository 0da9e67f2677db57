# arcface_torch's MS1MV3 recipe: MobileFaceNet, ArcFace
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.MobileFaceNet
    margin:
      class_path: lit_tasks.face.Margin
      init_args: {scale: 64, m2: 0.5, straight_through: true}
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
  max_epochs: 40
  val_check_interval: 2000
  gradient_clip_val: 5
