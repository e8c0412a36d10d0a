"""Jobs: their record, their fields, and how callers list, change and delete them."""
