"""How far above the horizontal the camera sits, from one image of an upright object."""
