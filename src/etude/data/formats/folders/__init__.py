"""Folders of images or videos, with any actions and labels in side-car files."""
