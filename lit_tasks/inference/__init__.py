"""Using trained weights of any task: loading them, predicting on files, and exporting."""

from lit_tasks.core.predictor import Predicted, Prediction
from lit_tasks.inference.exporting import export
from lit_tasks.inference.loading import load
from lit_tasks.inference.predicting import load_predictor, predict

__all__ = ["Predicted", "Prediction", "export", "load", "load_predictor", "predict"]
