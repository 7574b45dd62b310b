"""What joins the families: presets, parents first, evaluation and the demo."""
