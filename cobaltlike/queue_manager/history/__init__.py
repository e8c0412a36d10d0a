"""Jobs that have ended: searching them, adding up their usage, and dropping old ones.

History stays on disk, and costs neither memory nor time at the start. A look-up by key runs on the
reactor, because a transaction needs the answer at once. A report of usage reads every job that
ended after its period began, 200 at a time, between the daemon's other work.
"""
