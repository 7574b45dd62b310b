"""Files: atomic writes, checksums, configs, model folders, the cache and remote stores."""
