# The dimensions are those of EnvSpheres3D in anindex/torch_robotics (MIT).
robot: panda
workspace: {min: [-1, -1, -1], max: [1, 1, 1]}
problems: {clearance: 0.05, distance: 1.83}
spheres:
  - {center: [-0.4, 0.4, 0.85], radius: 0.15}
  - {center: [-0.45, -0.35, 0.45], radius: 0.15}
  - {center: [-0.55, 0.25, 0], radius: 0.15}
  - {center: [0.55, 0.45, 0], radius: 0.15}
  - {center: [0.65, 0.45, 0.55], radius: 0.15}
  - {center: [0.75, -0.5, 0.25], radius: 0.15}
  - {center: [0.3, -0.45, 0.5], radius: 0.15}
  - {center: [0.45, 0.1, 0.9], radius: 0.15}
  - {center: [0.1, -0.4, 0], radius: 0.15}
  - {center: [0.1, 0.55, 0.35], radius: 0.15}
