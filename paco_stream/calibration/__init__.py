"""From raw frames to calibrated, centred and vetted ones: arrays in, arrays out."""
