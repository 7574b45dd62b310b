# The dimensions are those of EnvSimple2D in anindex/torch_robotics (MIT).
robot: {radius: 0.01}
workspace: {min: [-1, -1], max: [1, 1]}
problems: {clearance: 0.05, distance: 1.0}
spheres:
  - {center: [-0.433785, 0.333464], radius: 0.125}
  - {center: [0.331347, 0.628805], radius: 0.125}
  - {center: [-0.565696, -0.484995], radius: 0.125}
  - {center: [0.421242, -0.665617], radius: 0.125}
  - {center: [0.056367, -0.514966], radius: 0.125}
  - {center: [-0.369618, -0.123155], radius: 0.125}
  - {center: [-0.874022, -0.403494], radius: 0.125}
  - {center: [-0.635921, 0.668312], radius: 0.125}
  - {center: [0.808782, 0.528787], radius: 0.125}
  - {center: [-0.023786, 0.459007], radius: 0.125}
  - {center: [0.145574, 0.164205], radius: 0.125}
  - {center: [0.628414, -0.434614], radius: 0.125}
  - {center: [0.179656, -0.892628], radius: 0.125}
  - {center: [0.677597, 0.881736], radius: 0.125}
  - {center: [-0.360877, 0.831346], radius: 0.125}
