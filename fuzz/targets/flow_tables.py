"""Flow tables: CSV, JSON Lines and Parquet."""

import gzip
import io

import polars as pl

from netreeve.observe.flows.files import FlowFiles
from targets import as_file

OURS = b"""start,end,src,dst,proto,sport,dport,packets,bytes,sampling_rate,fragment,tcp_flags,exporter,dir
1780000000.5,1780000001,192.0.2.1,2001:db8::1,udp,53,999,10,"1,400",100,false,0x12,r1,e
"""


def seeds():
    yield OURS
    yield gzip.compress(OURS)
    yield b"ts,te,td,sa,da,sp,dp,pr,flg,ipkt,ibyt\n2026-05-28 14:30:00,2026-05-28 14:30:01,1.2,1.2.3.4,::1,0,8.0,ICMP,..A.S,1,84\nSummary\n"  # noqa: E501
    yield b"Title\n\nSrc IP;Dst IP;Timestamp;Flow Duration;Tot Fwd Pkts;SYN Flag Cnt\n1;2;13/05/2026 2:30 PM;1,5;1 000;1\nTotal;;;;9;\n"  # noqa: E501
    yield b"#fields\tts\tid.orig_h\tid.resp_h\torig_pkts\n#types\ttime\n1.5\t1.2.3.4\t1.2.3.5\t-\n"
    yield (
        b'{"src":"1.2.3.4","dst":16909061,"proto":6,"packets":2,"end":1.78e9,"fragment":true,"in":3,"x":[{"a":1}]}\n'
        * 2
    )
    yield b'{"src_addr":"::1","dst_addr":null,"bytes":NaN,"dport":[1],"time_received_ns":1780000000000000000}\n'
    pl.read_csv(OURS).write_parquet(parquet := io.BytesIO(), compression="uncompressed", statistics=False)
    yield parquet.getvalue()


def run(data):
    if data[:1] != b"\0":  # an IPFIX file
        for _ in FlowFiles().as_written(as_file(data)):
            pass
