"""Parquet files with images in their rows, as Hugging Face's `datasets` writes them."""
