"""RLDS, the format of Open X-Embodiment: TFRecord files with one episode in each record."""
