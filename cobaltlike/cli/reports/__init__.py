"""The commands that report on ended jobs, on usage and on the site as a whole."""
