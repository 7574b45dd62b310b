# The dimensions are those of EnvNarrowPassageDense2DExtraObjects in anindex/torch_robotics (MIT).
extends: narrow2d
spheres:
  - {center: [-0.45, 0.2], radius: 0.1}
  - {center: [-0.5, -0.4], radius: 0.1}
  - {center: [0.6, -0.4], radius: 0.1}
  - {center: [0.35, 0.35], radius: 0.1}
  - {center: [0.4, -0.7], radius: 0.1}
  - {center: [-0.65, 0.7], radius: 0.075}
  - {center: [-0.225, 0.35], radius: 0.075}
  - {center: [0.6, -0.1], radius: 0.05}
boxes:
  - {center: [0.2, -0.9], size: [0.125, 0.125], rounding: 0.01875}
  - {center: [0.9, 0.1], size: [0.125, 0.125], rounding: 0.01875}
  - {center: [0.35, 0.35], size: [0.1, 0.15], rounding: 0.015}
  - {center: [-0.6, -0.85], size: [0.15, 0.15], rounding: 0.0225}
  - {center: [-0.7, -0.25], size: [0.1, 0.1], rounding: 0.015}
  - {center: [-0.9, 0.25], size: [0.125, 0.125], rounding: 0.01875}
