"""Plan for the Panda with a cost of your own: keep the hand pointing down, as if carrying a cup.

python examples/planner_cost.py RUN
"""

import sys

import torch

import etude

START = [-1.2, 0.1, 0.0, -1.6, 0.0, 1.7, 0.8]
GOAL = [0.3, 0.3, 0.0, -2.2, 0.0, 2.5, 0.8]


def main(run):
    model = etude.load(run)

    def tilt(positions):
        """From (..., waypoints, 7) to each waypoint's 1 − cosine of the hand's angle from down."""
        return 1 + model.robot.pose(positions, "panda_hand")[..., 2, 2]

    for name, cost in {
        "Without": None,
        "With": lambda positions: tilt(positions).sum(1) / 2,
    }.items():
        plan = model.plan(START, GOAL, cost=cost)
        free = torch.from_numpy(plan.samples[plan.free])
        degrees = (1 - tilt(free)).acos().rad2deg().amax(dim=1).median()
        print(f"{name} the cost, the median free sample tilts by up to {degrees:.0f} degrees.")


if __name__ == "__main__":
    main(*sys.argv[1:])
