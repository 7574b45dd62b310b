# The dimensions are those of EnvSimple2DExtraObjects in anindex/torch_robotics (MIT).
extends: simple2d
spheres:
  - {center: [-0.15, 0.15], radius: 0.05}
  - {center: [-0.075, -0.85], radius: 0.1}
  - {center: [-0.1, -0.1], radius: 0.1}
  - {center: [0.45, -0.1], radius: 0.1}
  - {center: [0.5, 0.35], radius: 0.1}
  - {center: [-0.6, -0.85], radius: 0.1}
  - {center: [0.05, 0.85], radius: 0.1}
  - {center: [-0.8, 0.15], radius: 0.1}
  - {center: [0.8, -0.8], radius: 0.1}
boxes:
  - {center: [0.45, -0.1], size: [0.2, 0.2], rounding: 0.03}
  - {center: [-0.25, -0.5], size: [0.15, 0.15], rounding: 0.0225}
  - {center: [0.8, 0.1], size: [0.15, 0.15], rounding: 0.0225}
