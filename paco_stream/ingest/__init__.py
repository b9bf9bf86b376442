"""From files in a folder to frames with an angle."""
