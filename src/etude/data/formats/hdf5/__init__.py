"""HDF5 with a group for each episode (robomimic, LIBERO) or a file for each (ALOHA)."""
