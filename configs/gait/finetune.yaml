# Your own silhouettes with a narrow GaitBase; the last quarter of the people validate
model:
  class_path: lit_tasks.gait.GaitRecognition
  init_args:
    net:
      # To start from OpenGait's GaitBase with --fine_tune.weights, remove width and strides.
      class_path: lit_tasks.gait.GaitBase
      init_args: {width: 16, strides: [1, 2, 2, 1, 1]}
    triplet_margin: 1.0
    lr: 0.003
    optimizer:
      class_path: torch.optim.AdamW
      init_args: {weight_decay: 0.05}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.gait.GaitDataModule
  init_args:
    frames: 10
    sequences_per_subject: 3
    augmentations:
      - class_path: lit_tasks.core.RandomAffine
        init_args: {degrees: 8, zoom: 0.05, shift: 0.03, probability: 0.7}
      - class_path: lit_tasks.core.RandomErase
        init_args: {probability: 0.3}
# The length, the batch and the validations follow from the data. Raise it for a better model.
effort: 1
