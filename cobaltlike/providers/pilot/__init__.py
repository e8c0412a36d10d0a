"""Pilots of RADICAL-Pilot, in which a job's script runs as a task.

request       what a job asks of a pilot
provider      the worker's side, with the daemons' rights; it never imports RADICAL-Pilot
holder        one process for each pilot, with the user's rights: RADICAL-Pilot's client
protocol      the messages on a holder's socket
exec_wrapper  stands in for the job's script on the head node
"""

from cobaltlike.providers.pilot.provider import Pilot

__all__ = ["Pilot"]
