"""The ZeroMQ messages, and both ends of the sockets."""
