# AdaFace's MS1MV2 recipe, on IResNet-100
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.IResNet
      init_args: {depth: 100, dropout: 0.4}
    margin:
      class_path: lit_tasks.face.AdaFace
      init_args: {scale: 64, margin: 0.4, concentration: 0.333, momentum: 0.01}
    decay_norms_and_biases: false
    lr: 0.1
    reference_batch_size: 512
    optimizer:
      class_path: torch.optim.SGD
      init_args: {momentum: 0.9, weight_decay: 5.0e-4}
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {milestones: [12 epochs, 20 epochs, 24 epochs]}
    compile: true
data:
  class_path: lit_tasks.face.FaceDataModule
  init_args:
    val_pairs: [lfw.bin, cfp_fp.bin, agedb_30.bin]
    batch_size: 512
    augmentations:
      - class_path: lit_tasks.face.RandomWindow
        init_args: {probability: 0.2}
      - class_path: lit_tasks.face.RandomLowResolution
        init_args: {probability: 0.2}
      - class_path: lit_tasks.core.RandomLighting
        init_args: {brightness: 0.5, contrast: 0.5, saturation: 0.5, probability: 0.2}
      - class_path: lit_tasks.core.RandomFlip
trainer:
  max_epochs: 26
