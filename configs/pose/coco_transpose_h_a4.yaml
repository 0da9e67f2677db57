# TransPose's COCO recipe: H-A4
model:
  class_path: lit_tasks.pose.PoseEstimation
  init_args:
    net:
      class_path: lit_tasks.pose.TransPoseH
      init_args: {layers: 4, pretrained: true}
    codec:
      class_path: lit_tasks.pose.DARKCodec
      init_args: {sigma: 2}
    loss:
      class_path: lit_tasks.pose.HeatmapMSE
      init_args: {form: hrnet}
    flip_test: true
    lr: 1.0e-4
    optimizer:
      class_path: torch.optim.Adam
      init_args: {weight_decay: 0}
    schedule:
      class_path: lit_tasks.core.Cosine
      init_args: {final: 0.1}
    compile: true
data:
  class_path: lit_tasks.pose.PoseDataModule
  init_args:
    batch_size: 14
    exif: stored
    val_boxes: person_detection_results/COCO_val2017_detections_AP_H_56_person.json
    image_size: [256, 192]
    convention: transpose
    draws: clipped_normal
    degrees: 90
    zoom: 0.35
    shift: 0
    half_body: 0.3
trainer:
  max_epochs: 240
  check_val_every_n_epoch: 10
