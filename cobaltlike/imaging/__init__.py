"""Makes managed images from what users bring, with the users' own rights."""
