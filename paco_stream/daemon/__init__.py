"""Threads, processes and sockets: wires the rest together."""
