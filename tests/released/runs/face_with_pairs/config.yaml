seed_everything: 0
trainer:
  accelerator: cpu
  strategy: auto
  devices: auto
  num_nodes: 1
  precision: 32-true
  logger: null
  callbacks: null
  fast_dev_run: false
  max_epochs: null
  min_epochs: null
  max_steps: 6
  min_steps: null
  max_time: '{''microseconds'': 1}'
  limit_train_batches: null
  limit_val_batches: null
  limit_test_batches: null
  limit_predict_batches: null
  overfit_batches: 0.0
  val_check_interval: null
  check_val_every_n_epoch: 1
  num_sanity_val_steps: 1
  log_every_n_steps: 20
  enable_checkpointing: null
  enable_progress_bar: null
  enable_model_summary: false
  accumulate_grad_batches: 1
  gradient_clip_val: null
  gradient_clip_algorithm: null
  deterministic: null
  benchmark: null
  inference_mode: true
  use_distributed_sampler: true
  profiler: null
  detect_anomaly: false
  barebones: false
  plugins: null
  sync_batchnorm: false
  reload_dataloaders_every_n_epochs: 0
  default_root_dir: null
  enable_autolog_hparams: false
  model_registry: null
model:
  class_path: lit_tasks.face.FaceRecognition
  init_args:
    net:
      class_path: lit_tasks.face.IResNet
      init_args:
        depth: 10
        width: 1
        image_size: 32
        embedding_size: 4
        dropout: 0.0
        checkpoint_activations: false
        activation: prelu
    margin: null
    embedding_size: null
    lr: 0.01
    optimizer:
      class_path: torch.optim.SGD
      init_args:
        momentum: 0.9
        dampening: 0.0
        weight_decay: 0.0
        nesterov: false
        maximize: false
        foreach: null
        differentiable: false
        fused: null
    schedule: null
    decay_norms_and_biases: true
    reference_batch_size: null
    normalize: true
    compile: false
    sample_rate: 1.0
    sub_centres: 1
    interclass_filter: null
    clip_head: true
    flip: sum
    shard_head: true
data:
  class_path: lit_tasks.face.FaceDataModule
  init_args:
    root: /data/face_with_pairs
    val_pairs: null
    test_pairs: null
    image_size: 32
    augmentations: null
    batch_size: 6
    eval_batch_size: 128
    num_workers: null
    val_identities: 0.0
fine_tune:
  weights: null
  freeze_backbone_epochs: 0
  freeze_batch_norm: false
average:
  decay: null
checkpoints:
  every_n_minutes: 10.0
  every_n_steps: null
  every_n_epochs: null
  monitor: null
  mode: max
