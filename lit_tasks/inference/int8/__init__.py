"""An ONNX graph in int8. It needs the ``onnx`` extra, so it is imported only when used."""
