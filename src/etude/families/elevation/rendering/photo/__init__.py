"""Views that look like photographs: with materials, shadows, backgrounds and a camera's flaws."""
