"""Jobs: their record, their fields, and how callers list, change and delete them.

qstat fetches its jobs by column, with `get_job_columns`, which is cheaper to make and to read than
rows.
"""
