"""The console daemon: records the consoles of all nodes, and lets users read their own part.

node_console.py says which bytes a job gets: a mirror that lags delays text, and never gives it to
the wrong user. A user's keys are checked in the same way, and are refused until their image boots,
because one key can hold a loader's menu and have the node blamed. A terminal long-polls over
ordinary RPC, and terminal_text.py filters in the daemon.
"""
