"""A diffusion model of collision-free trajectories, after Motion Planning Diffusion."""
