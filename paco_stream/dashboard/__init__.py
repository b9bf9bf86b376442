"""The control-room display: a client of the wire, in a process of its own."""
