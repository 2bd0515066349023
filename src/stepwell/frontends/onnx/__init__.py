"""The ONNX importer. `model.py` reads a file, `graph.py` walks it, and `ops/` has a rule for each op."""
