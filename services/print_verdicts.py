"""A subscriber that needs only pyzmq: python print_verdicts.py [ADDRESS]."""

import json
import sys

import zmq

with zmq.Context() as context, context.socket(zmq.SUB) as subscriber:
    subscriber.connect(sys.argv[1] if len(sys.argv) > 1 else "tcp://127.0.0.1:5555")
    subscriber.subscribe("verdict")
    while True:
        _, body = subscriber.recv_multipart()
        print(json.loads(body)["reason"], flush=True)
