# The dimensions are those of EnvDense2DExtraObjects in anindex/torch_robotics (MIT).
extends: dense2d
spheres:
  - {center: [-0.4, 0.1], radius: 0.075}
  - {center: [-0.075, -0.85], radius: 0.1}
  - {center: [-0.1, -0.1], radius: 0.075}
boxes:
  - {center: [0.45, -0.1], size: [0.2, 0.2], rounding: 0.03}
  - {center: [0.35, 0.35], size: [0.1, 0.15], rounding: 0.015}
  - {center: [-0.6, -0.85], size: [0.1, 0.25], rounding: 0.015}
  - {center: [-0.65, -0.25], size: [0.15, 0.1], rounding: 0.015}
