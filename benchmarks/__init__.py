"""stepwell against XLA, IREE, ONNX Runtime and llama.cpp. docs/performance.md gives the method."""
