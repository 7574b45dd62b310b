"""Plan for the Panda with a cost of your own: keep the hand pointing down, as if carrying a cup.

python examples/planner_cost.py RUN
"""

import sys

import torch

import etude

START = [-1.6, -0.4, 0.0, -2.0, 0.0, 1.6, 0.8]
GOAL = [0.0, 0.3, 0.0, -2.0, 0.0, 2.3, 0.8]


def main(run):
    model = etude.load(run)

    def tilt(positions):
        """From (..., waypoints, 7) to each waypoint's 1 − cosine of the hand's angle from down."""
        return 1 + model.robot.pose(positions, "panda_hand")[..., 2, 2]

    for name, cost in {"Without": None, "With": lambda q: 0.1 * tilt(q).sum(dim=1)}.items():
        plan = model.plan(START, GOAL, cost=cost)
        worst = tilt(torch.from_numpy(plan.positions).float()).max().clamp(min=0)
        print(
            f"{name} the cost, the hand tilts by up to {(1 - worst).acos().rad2deg():.1f} degrees."
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
