# mmpose's COCO recipe: HRNet-W32 with UDP
model:
  class_path: lit_tasks.pose.PoseEstimation
  init_args:
    net:
      class_path: lit_tasks.pose.HRNet
      init_args: {width: 32, pretrained: true}
    codec:
      class_path: lit_tasks.pose.UDPCodec
      init_args: {sigma: 2}
    flip_test: true
    lr: 5.0e-4
    optimizer:
      class_path: torch.optim.Adam
      init_args: {weight_decay: 0}
    schedule:
      class_path: lit_tasks.core.Steps
      init_args: {warmup: 500 steps, milestones: [170 epochs, 200 epochs]}
    compile: true
data:
  class_path: lit_tasks.pose.PoseDataModule
  init_args:
    batch_size: 512
    exif: stored
    val_boxes: person_detection_results/COCO_val2017_detections_AP_H_56_person.json
    image_size: [256, 192]
    draws: truncated_normal
    degrees: 80
    zoom: 0.5
    shift: 0.16
    shift_probability: 0.3
    half_body: 0.3
trainer:
  max_epochs: 210
  check_val_every_n_epoch: 10
