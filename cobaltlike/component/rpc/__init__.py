"""XML-RPC and JSON-RPC: the server, the client, and the dispatch to methods.

Both ends are plain Twisted protocols around httptools' parser, and keep their connections open.
twisted.web is not used, because it costs more for each call than most methods do. A long listing is
made and written in slices, and other calls are answered between them. Each user's calls take turns.
A method that has a parameter `wait_s` is a long poll, and holds no turn while it waits.
"""
