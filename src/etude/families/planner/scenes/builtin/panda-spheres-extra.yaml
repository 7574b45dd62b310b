# The dimensions are those of EnvSpheres3DExtraObjects in anindex/torch_robotics (MIT).
extends: panda-spheres
spheres:
  - {center: [0, 0.5, 0.5], radius: 0.15}
  - {center: [0, -0.5, 0], radius: 0.15}
  - {center: [-0.25, -0.5, 0.5], radius: 0.15}
  - {center: [-0.25, 0, 0.75], radius: 0.15}
