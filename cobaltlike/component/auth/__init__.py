"""Who is calling, and what they may do.

On a Unix socket, the kernel says who is calling. Over TLS, a daemon knows the other daemons' tokens
by their digests, and asks service-location about a user's token on every call. Daemons find each
other through the settings, so no job depends on service-location.

Only the forker can read when an account expires. It checks that before each script, and the system
daemon passes the dates on to service-location.
"""
