"""Labelled flow tables and recorded counters. The first byte chooses."""

from netreeve.model.sensors import Sensors
from netreeve.observe.counters.recorded import Recording
from netreeve.observe.labelled_flows import read_table
from targets import as_file

SENSORS = Sensors()
PATH = b"Cisco-IOS-XR-infra-statsd-oper:infra-statistics/interfaces/interface/latest/generic-counters"


def seeds():
    yield b"\0Protocol,Flow Duration,Tot Fwd Pkts,TotLen Fwd Pkts,Rate,Label\n6,Infinity,2,1e3,NaN,DrDoS_NTP\n"
    yield b"\0T\nproto;duration;src_pkts;src_bytes;conn_state;label;type\ntcp;0,5;1;0.0.0.0;SF;1;scanning\n"
    yield b'\0{"proto":"udp","orig_pkts":1,"orig_bytes":9,"duration":0.5,"id.resp_p":53,"x":[1],"label":true}\n'
    yield b"\1#fields\tproto\torig_pkts\torig_ip_bytes\n#types\tenum\nudp\t1\t-\n#close\n"
    yield b"\2,EncodingPath,Producer,interface-name,packets-received\n" + b"".join(
        b"2019-05-19 07:03:%d1.7+00:00,%s,leaf7,eth0,%d\n" % (n, PATH, n) for n in range(3)
    )
    yield b'\2{"time":1.5e9,"path":"%s","router":1,"interface-name":2,"bytes-sent":3}\n' % PATH


def run(data):
    if data and data[0] % 3 == 2:
        Recording([as_file(data[1:])], SENSORS).bursts()
    elif data:
        read_table(as_file(data[1:]), labelled=data[0] % 3 == 0)
