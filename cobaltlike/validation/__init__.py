"""Whether a job could ever run. The queue-manager and the system daemon both check with this.

The queue-manager checks against its mirror of the nodes and the entry images, and the system daemon
against its own tables, for Cobalt's `validate_job`. A managed image is always looked up in the
image store, so a job gets the newest version that its user may use at that moment.

The mirror may lag, so it can only accept a job. If it would refuse one, the queue-manager asks the
system daemon's `check_requests`, whose answer stands. It also asks when the mirror is not whole,
when a job needs a provider or has kernel options for an entry image, and when an entry image suits
only some loaders. The system daemon notices a deleted entry image within 60 s, or when a job starts
with it. A job that is accepted before then is held at its start until the image is back.

For a queue that has no nodes of its own, the queue-manager fetches the reservations from the
scheduler, and refuses a job that fits none of them. It accepts the job if the scheduler gives no
answer within 2 s.
"""
