"""Makes managed images from what users bring, with their own rights: no root, and no mount."""
