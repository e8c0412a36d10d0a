"""The image-store daemon: the catalogue of managed images, and their files."""
