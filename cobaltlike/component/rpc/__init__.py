"""XML-RPC and JSON-RPC: the server, the client, and the dispatch to methods."""
