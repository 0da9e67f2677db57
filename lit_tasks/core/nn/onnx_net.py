"""ONNX files in the place of a net, run by ONNX Runtime."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from lit_tasks.core.errors import InputError

PIXELS = "pixels"
"""The input of a model that stands alone."""
NEEDS_EXTRA = 'ONNX needs an extra: pip install "lit_tasks[onnx]".'
# The activations of more images would not stay in a CPU's cache.
ROWS_AT_ONCE = 4


class Session:
    """A model with one input, which runs on as many threads as torch has.

    Attributes:
        inputs: Each one's ``name``, ``type`` and ``shape``.
        outputs: Likewise.
        metadata: The file's own.
    """

    def __init__(self, model: Path | bytes) -> None:
        self._model = model
        self._name = str(model) if isinstance(model, Path) else "The model"
        self._by_threads: dict[int, Any] = {}
        session = self._opened(torch.get_num_threads())
        self.inputs, self.outputs = session.get_inputs(), session.get_outputs()
        self.metadata: dict[str, str] = session.get_modelmeta().custom_metadata_map
        self._on_cpu = session.get_providers() == ["CPUExecutionProvider"]

    def __call__(self, values: np.ndarray) -> list[np.ndarray]:
        # A launcher shares the cores among its processes only after the model has been loaded.
        return self._run(self._opened(torch.get_num_threads()), values)

    def by_rows(self, batch: np.ndarray) -> list[np.ndarray]:
        """A call, for a model with a free batch whose outputs all have a row for each input.

        On a CPU each thread takes a few rows through the whole net, so none waits after each layer.
        """
        threads = torch.get_num_threads()
        if not self._on_cpu or len(batch) < 2 * threads:
            return self(batch)
        rounds = -(-len(batch) // (threads * ROWS_AT_ONCE))
        with ThreadPoolExecutor(threads) as pool:
            parts = pool.map(
                partial(self._run, self._opened(1)), np.array_split(batch, rounds * threads)
            )
            return [np.concatenate(output) for output in zip(*parts, strict=True)]

    def _run(self, session: Any, values: np.ndarray) -> list[np.ndarray]:
        try:
            return session.run(None, {self.inputs[0].name: values})
        # Its errors share no base class but this.
        except Exception as error:
            raise InputError(
                f"{self._name} takes {self.inputs[0].shape}, and failed on {list(values.shape)}: "
                f"{error!s:.200}"
            ) from error

    def _opened(self, threads: int) -> Any:
        if threads not in self._by_threads:
            self._by_threads[threads] = self._open(threads)
        return self._by_threads[threads]

    def _open(self, threads: int) -> Any:
        try:
            import onnxruntime
        except ImportError as error:
            raise InputError(NEEDS_EXTRA) from error
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        # Between two calls, idle threads would spin on the cores that read and detect.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        usable = ("CUDAExecutionProvider", "CPUExecutionProvider")
        providers = [one for one in onnxruntime.get_available_providers() if one in usable]
        try:
            return onnxruntime.InferenceSession(self._model, options, providers)
        except Exception as error:
            raise InputError(
                f"{self._name} is no ONNX model that can be run: {error!s:.200}"
            ) from error

    def __deepcopy__(self, memo: Any) -> Self:
        # It has no state to keep apart, and ONNX Runtime's cannot be copied.
        return self


class OnnxNet(nn.Module):
    """A bare net, which takes float pixels in 0..1 once ``normalize`` has. It cannot be trained."""

    def __init__(self, session: Session, normalize: nn.Module | None = None) -> None:
        super().__init__()
        self.session, self.normalize = session, normalize or nn.Identity()

    def forward(self, pixels: Tensor) -> Tensor:
        output, *_ = self.session(self.normalize(pixels).float().cpu().numpy())
        return torch.from_numpy(output).to(pixels.device)


class OnnxModel(OnnxNet):
    """A model that stands alone, and does all that a module's ``infer`` does."""

    def forward(self, pixels: Tensor) -> Tensor:
        raise InputError(
            "This ONNX model gives answers, not a net's output. Call predict_step or infer."
        )

    def infer(self, pixels: Tensor) -> dict[str, Tensor]:
        """Its outputs by name, for pixels that are uint8, or float in 0..1."""
        if pixels.is_floating_point():
            pixels = (pixels * 255).round().clamp(0, 255).byte()
        found = zip(self.session.outputs, self.session.by_rows(pixels.cpu().numpy()), strict=True)
        return {output.name: torch.from_numpy(values).to(pixels.device) for output, values in found}


def is_onnx(path: object) -> bool:
    return str(path).lower().endswith(".onnx")
