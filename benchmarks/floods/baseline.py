"""The volume baseline alone over the CESNET series in NETREEVE_DATA."""

import os
from pathlib import Path

from netreeve.lab.history_replay import replay_folder

result = replay_folder(Path(os.environ["NETREEVE_DATA"], "traffic-history/cesnet"))
print(f"{result.alerts_a_month:.2f} alerts for each address a month")
for size, share in result.caught.items():
    print(f"{share:.1%} caught of floods that add {size} times the trailing 99th percentile")
