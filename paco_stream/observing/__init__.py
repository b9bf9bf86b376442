"""The life of sequences: frames in, reports out. No threads and no sockets."""
