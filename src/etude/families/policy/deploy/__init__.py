"""Putting a policy on a robot: behind a WebSocket, or as an ONNX file."""
