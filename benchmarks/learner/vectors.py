"""Leaves CICDDoS2019 vectors out of training in turn. NETREEVE_DATA=... python benchmarks/learner/vectors.py"""

import os
from pathlib import Path

from netreeve.app.flow_learning import Reading, labelled_rows, train_on_flows
from netreeve.decide.learner.model import merit
from netreeve.decide.learner.training import Plan

files = sorted(Path(os.environ["NETREEVE_DATA"], "flow-tables").glob("cicddos2019_*"))
for vectors in (["DNS"], ["NTP"], ["Syn", "UDP", "LDAP", "NetBIOS"]):
    left_out = [file for file in files if any(vector in file.name for vector in vectors)]
    known, new = (labelled_rows(part, Reading(), print) for part in (sorted({*files} - {*left_out}), left_out))
    model = train_on_flows(known, Plan()).model
    print(vectors, model.card.kind, merit(model.flags(new), new.labels), flush=True)
