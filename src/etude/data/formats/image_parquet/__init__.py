"""Parquet files with pictures in their rows, as Hugging Face's `datasets` writes them."""
