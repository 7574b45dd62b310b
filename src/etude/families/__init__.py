"""The model families. Each is one folder here and one line in `table.py`."""
