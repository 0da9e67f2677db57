# Your own silhouettes with a narrow GaitBase; the last quarter of the people validate
model:
  class_path: lit_tasks.gait.GaitRecognition
  init_args:
    net:
      # To start from OpenGait's GaitBase with --fine_tune.weights, remove these.
      class_path: lit_tasks.gait.GaitBase
      init_args: {width: 16, strides: [2, 2, 1, 1, 1], parts: 8, embedding_size: 128}
    triplet_margin: 1.0
    distance: cosine
    lr: 0.003
    optimizer:
      class_path: lit_tasks.core.Muon
      init_args: {weight_decay: 0.05}
    decay_norms_and_biases: false
    schedule:
      class_path: lit_tasks.core.Polynomial
      init_args: {warmup: 0.1}
data:
  class_path: lit_tasks.gait.GaitDataModule
  init_args:
    frames: 4
    sequences_per_subject: 3
    reshape_subjects: 0.08
    augmentations:
      - class_path: lit_tasks.core.RandomErase
        init_args: {probability: 0.3}
# The length, the batch and the validations follow from the data. Raise it for a better model.
effort: 1
