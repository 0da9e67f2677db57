# SimpleBaseline's COCO recipe: ResNet-50
model:
  class_path: lit_tasks.pose.PoseEstimation
  init_args:
    net:
      class_path: lit_tasks.pose.SimpleBaseline
      init_args: {depth: 50, pretrained: true}
    codec:
      class_path: lit_tasks.pose.HRNetCodec
      init_args: {sigma: 2}
    loss:
      class_path: lit_tasks.pose.HeatmapMSE
      init_args: {form: hrnet}
    # As its published weights were trained.
    bgr: true
    flip_test: true
    lr: 0.001
    optimizer:
      class_path: torch.optim.Adam
      init_args: {weight_decay: 0}
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {milestones: [90 epochs, 120 epochs]}
    compile: true
data:
  class_path: lit_tasks.pose.PoseDataModule
  init_args:
    batch_size: 128
    exif: stored
    val_boxes: person_detection_results/COCO_val2017_detections_AP_H_56_person.json
    image_size: [256, 192]
    convention: hrnet
    draws: clipped_normal
    degrees: 80
    zoom: 0.3
    shift: 0
    half_body: 0
trainer:
  max_epochs: 140
  check_val_every_n_epoch: 10
