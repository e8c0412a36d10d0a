"""The scheduler daemon: which jobs start now, and where.

It plans in a thread, on a snapshot, and pauses after a long pass. Estimates and `why` come from the
same plan with 500 protected jobs, which is made only when somebody asks. Estimates that were slow
to make are reused for up to 60 s.

It tells the system daemon each node's next reservation, as a booking. So nodes are predeployed even
while the scheduler is down, and a reserved node is never taken as a spare. demand.py also tells it
which free nodes the plan keeps for jobs with managed images, and the images of the next 50 jobs: on
each change, and at least every 40 s while there is something to tell.
"""
