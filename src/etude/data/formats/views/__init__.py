"""Images of objects from known elevations. An episode is an object, and a step one view."""
