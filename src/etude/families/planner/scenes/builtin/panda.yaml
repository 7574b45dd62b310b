# Franka Emika's Panda. The dimensions and spheres are those in anindex/torch_robotics (MIT).
joints:
  - name: panda_joint1
    type: revolute
    parent: panda_link0
    child: panda_link1
    xyz: [0, 0, 0.333]
    lower: -2.8973
    upper: 2.8973
    velocity: 2.175
  - name: panda_joint2
    type: revolute
    parent: panda_link1
    child: panda_link2
    rpy: [-1.57079632679, 0, 0]
    lower: -1.7628
    upper: 1.7628
    velocity: 2.175
  - name: panda_joint3
    type: revolute
    parent: panda_link2
    child: panda_link3
    xyz: [0, -0.316, 0]
    rpy: [1.57079632679, 0, 0]
    lower: -2.8973
    upper: 2.8973
    velocity: 2.175
  - name: panda_joint4
    type: revolute
    parent: panda_link3
    child: panda_link4
    xyz: [0.0825, 0, 0]
    rpy: [1.57079632679, 0, 0]
    lower: -3.0718
    upper: -0.0698
    velocity: 2.175
  - name: panda_joint5
    type: revolute
    parent: panda_link4
    child: panda_link5
    xyz: [-0.0825, 0.384, 0]
    rpy: [-1.57079632679, 0, 0]
    lower: -2.8973
    upper: 2.8973
    velocity: 2.61
  - name: panda_joint6
    type: revolute
    parent: panda_link5
    child: panda_link6
    rpy: [1.57079632679, 0, 0]
    lower: -0.0175
    upper: 3.7525
    velocity: 2.61
  - name: panda_joint7
    type: revolute
    parent: panda_link6
    child: panda_link7
    xyz: [0.088, 0, 0]
    rpy: [1.57079632679, 0, 0]
    lower: -2.8973
    upper: 2.8973
    velocity: 2.61
  - name: panda_joint8
    type: fixed
    parent: panda_link7
    child: panda_link8
    xyz: [0, 0, 0.107]
  - name: panda_hand_joint
    type: fixed
    parent: panda_link8
    child: panda_hand
    rpy: [0, 0, -0.785398163397]
  - name: ee_fixed_joint
    type: fixed
    parent: panda_hand
    child: ee_link
    xyz: [0, 0, 0.1]
    rpy: [0, 0, -1.57]
spheres:
  panda_link2:
    - {center: [0, 0, 0.03], radius: 0.075}
    - {center: [0, 0, 0.08], radius: 0.075}
    - {center: [0, -0.12, 0], radius: 0.075}
    - {center: [0, -0.17, 0], radius: 0.075}
  panda_link3:
    - {center: [0, 0, -0.06], radius: 0.065}
    - {center: [0, 0, -0.1], radius: 0.075}
    - {center: [0.08, 0.06, 0], radius: 0.07}
    - {center: [0.08, 0.02, 0], radius: 0.07}
  panda_link4:
    - {center: [0, 0, 0.02], radius: 0.07}
    - {center: [0, 0, 0.06], radius: 0.07}
    - {center: [-0.08, 0.095, 0], radius: 0.075}
    - {center: [-0.08, 0.06, 0], radius: 0.07}
  panda_link5:
    - {center: [0, 0.055, 0], radius: 0.085}
    - {center: [0, 0.075, 0], radius: 0.085}
    - {center: [0, 0, -0.22], radius: 0.085}
    - {center: [0, 0.05, -0.18], radius: 0.075}
    - {center: [0.01, 0.08, -0.14], radius: 0.06}
    - {center: [0.01, 0.085, -0.11], radius: 0.06}
    - {center: [0.01, 0.09, -0.08], radius: 0.06}
    - {center: [0.01, 0.095, -0.05], radius: 0.06}
    - {center: [-0.01, 0.08, -0.14], radius: 0.06}
    - {center: [-0.01, 0.085, -0.11], radius: 0.06}
    - {center: [-0.01, 0.09, -0.08], radius: 0.06}
    - {center: [-0.01, 0.095, -0.05], radius: 0.06}
  panda_link6:
    - {center: [0, 0, 0], radius: 0.075}
    - {center: [0.08, 0.03, 0], radius: 0.075}
    - {center: [0.08, -0.01, 0], radius: 0.075}
  panda_link7:
    - {center: [0, 0, 0.07], radius: 0.075}
    - {center: [0.02, 0.04, 0.08], radius: 0.04}
    - {center: [0.04, 0.02, 0.08], radius: 0.04}
    - {center: [0.04, 0.06, 0.085], radius: 0.04}
    - {center: [0.06, 0.04, 0.085], radius: 0.04}
  panda_hand:
    - {center: [0, -0.075, 0.01], radius: 0.04}
    - {center: [0, -0.015, 0.01], radius: 0.04}
    - {center: [0, 0.015, 0.01], radius: 0.04}
    - {center: [0, 0.075, 0.01], radius: 0.04}
    - {center: [0, -0.075, 0.03], radius: 0.04}
    - {center: [0, -0.015, 0.03], radius: 0.04}
    - {center: [0, 0.015, 0.03], radius: 0.04}
    - {center: [0, 0.075, 0.03], radius: 0.04}
    - {center: [0, -0.075, 0.05], radius: 0.04}
    - {center: [0, -0.015, 0.05], radius: 0.04}
    - {center: [0, 0.015, 0.05], radius: 0.04}
    - {center: [0, 0.075, 0.05], radius: 0.04}
# The source also pairs links with panda_link0 and panda_link1, which have no spheres.
self_collision:
  - [panda_hand, panda_link2]
  - [panda_link6, panda_link2]
  - [panda_link5, panda_link2]
