"""HDF5 with a group for each episode (robomimic, LIBERO), a file for each (ALOHA), or neither."""
