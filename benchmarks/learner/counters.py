"""Floods added to the recorded counters, and the alerts that the recordings raise by themselves.

NETREEVE_DATA=... python benchmarks/learner/counters.py [METHOD [RUN...]]
"""

import os
import sys
from collections import Counter
from itertools import cycle, product
from pathlib import Path

from netreeve.decide.learner.training import Plan
from netreeve.decide.learner.watch import Watch
from netreeve.lab.counter_replay import Episodes, Flood, play, samples_to_flag
from netreeve.model.sensors import Sensors
from netreeve.observe.counters.recorded import Recording

sensors, plan = Sensors(), Plan(*sys.argv[1:2])
floods = cycle(Flood(0.1, *shape) for shape in product((64, 512, 1400), (True, False), (0, 3)))
for run in sorted(Path(os.environ["NETREEVE_DATA"], "telemetry").iterdir()):
    if sys.argv[2:] and not any(word in run.name for word in sys.argv[2:]):
        continue
    recording = Recording([run], sensors)
    for router, bursts in recording.bursts().items():
        watch, episodes, outcomes = Watch(sensors, recording.interval, plan), Episodes(router), Counter()
        for number in play(watch, bursts):
            episodes.note(watch)
            if watch.model and not watch.flood and watch.samples % 2 == 0 and number + 24 < len(bursts):
                found = samples_to_flag(watch, bursts[number + 1 : number + 25], next(floods), 3)
                outcomes["missed" if not found else "flagged" if found[1] else "flagged on another port"] += 1
        start = min(at for _, at in bursts[0].values())
        alerts = [f"{e.kind} {e.interface} at {e.since - start:.0f} s" for e in episodes.all]
        print(run.name, router, watch.model.card.kind, f"{watch.trainings} trainings", dict(outcomes), alerts)
