"""Views of objects from known angles, drawn with numpy alone: no screen, GPU or OpenGL."""
