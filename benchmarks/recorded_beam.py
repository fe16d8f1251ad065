"""How fast a producer reads, checks and encodes a recorded beam: python benchmarks/recorded_beam.py BEAM"""

import sys
import time
from pathlib import Path

from flesim.producers.recording import RecordedBeam
from flesim.stream.delivery.wire import encode_slice

stream = RecordedBeam(Path(sys.argv[1])).stream(None)
for attempt in range(1, 4):
    wall_s, cpu_s = time.perf_counter(), time.process_time()
    size = sum(frame.size for number in range(stream.slices) for frame in encode_slice(stream.make(number), number)[1])
    wall_s, cpu_s = time.perf_counter() - wall_s, time.process_time() - cpu_s
    print(
        f"Pass {attempt}: {size / 1e6:.0f} MB, {size / wall_s / 1e9:.2f} GB/s, {size / cpu_s / 1e9:.2f} GB a CPU second"
    )
