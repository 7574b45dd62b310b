"""How far above the horizontal the camera sits, from one picture of an upright object."""
