"""A plain model of a host and a GPU, which runs a program and leaves a trace.

Running a changed program gives what a replay of the first trace should have predicted.
"""

import random
from collections import defaultdict
from dataclasses import replace

from builders import call, kernel, make_trace, span
from gpuprof.trace.model import WAITS, from_rows

US, MS = 1000, 1_000_000
CALL_NS = 2 * US


class Machine:
    """`factors` divide the time of kernels by name. The first step is never timed."""

    def __init__(self, factors=None, without=(), depth=None, latency=0):
        self.factors, self.without, self.depth, self.latency = (
            factors or {},
            without,
            depth,
            latency,
        )
        self.now, self.tid, self.events, self.waits, self.ends = 0, 1, [], [], []
        self.free, self.queued, self.marks = defaultdict(int), defaultdict(list), {}
        self.latest = self.engine = self.correlation = 0

    def run(self, steps):
        for number, program in enumerate(steps):
            start = self.now
            for action, *arguments in program:
                getattr(self, action)(*arguments)
            self.tid = 1
            self.events.append(span(start, self.now, f"ProfilerStep#{number}", "step"))
            self.ends.append(max(self.now, self.latest))
        return self

    def measure_step(self, first):
        return (self.ends[-1] - [0, *self.ends][first]) / (len(self.ends) - first)

    def trace(self, **facts):
        return replace(make_trace(*self.events, **facts), waits=from_rows(WAITS, self.waits))

    def think(self, ns):
        self.now += ns

    def switch(self, tid):
        self.tid = tid

    def load(self, ns, name="data"):
        start, self.now = self.now, self.now + (0 if "data" in self.without else ns)
        self.events.append(span(start, self.now, name))

    def launch(self, name, ns, stream=7):
        self._queue(name, round(ns / self.factors.get(name, 1)), stream)
        queued = self.queued[stream]
        is_full = self.depth and len(queued) > self.depth
        self._call("cudaLaunchKernel", queued[-1 - self.depth] if is_full else 0)

    def copy(self, ns, direction, memory, stream=7):
        self.free[stream] = max(self.free[stream], self.engine * (direction == "HtoD"))
        ends = (memory, "device") if direction == "HtoD" else ("device", memory)
        fields = dict(zip(("source_memory", "target_memory"), ends, strict=True))
        ns = 0 if "copies" in self.without else ns
        self._queue("copy", ns, stream, kind="memcpy", direction=direction, bytes=1 << 20, **fields)
        self.engine = self.free[stream] if direction == "HtoD" else self.engine
        self._block("cudaMemcpyAsync", self.free[stream] * (memory == "pageable"))

    def record(self, event, stream):
        self.marks[event] = self.free[stream], stream, self.correlation + 1
        self._call("cudaEventRecord")

    def wait(self, event, stream):
        if event in self.marks:
            self.free[stream] = max(self.free[stream], self.marks[event][0])
            self._note(stream, *self.marks[event][1:])
            self._call("cudaStreamWaitEvent")

    def sync_event(self, event):
        if event in self.marks:
            self._note(None, *self.marks[event][1:])
            self._block("cudaEventSynchronize", self.marks[event][0])

    def sync_stream(self, stream=7):
        self._note(stream)
        self._block("cudaStreamSynchronize", self.free[stream])

    def sync_device(self):
        self._block("cudaDeviceSynchronize", self.latest)

    def _queue(self, name, ns, stream, **fields):
        start = max(self.now + 5 * self.latency, self.free[stream] + self.latency)
        self.free[stream] = end = start + ns
        self.queued[stream].append(end)
        self.latest = max(self.latest, end)
        link = {"stream": stream, "correlation": self.correlation + 1}
        self.events.append(kernel(start, end, name, **link, **fields))

    def _note(self, stream, event_stream=None, event_correlation=None):
        event = {"event_stream": event_stream, "event_correlation": event_correlation}
        self.waits.append(
            {"pid": 1, "correlation": self.correlation + 1, "stream": stream, **event}
        )

    def _block(self, name, until):
        self._call(name, 0 if "syncs" in self.without else until + 3 * self.latency, own=0)

    def _call(self, name, until=0, own=CALL_NS):
        start, self.now = self.now, max(self.now + own, until)
        self.correlation += 1
        self.events.append(call(start, self.now, name, tid=self.tid, correlation=self.correlation))


def make_program(seed):
    """One step, of anything that the machine can do on three streams."""
    chance = random.Random(seed)

    def choose():
        ns, stream = chance.randrange(200 * US, 3 * MS), chance.choice((7, 7, 8, 9))
        event, name = chance.randrange(2), chance.choice("abc")
        return chance.choice(
            [
                *[("launch", name, ns, stream)] * 6,
                *[("record", event, stream), ("wait", event, stream)] * 2,
                *[("think", ns // 4), ("load", ns), ("sync_event", event), ("sync_device",)],
                *[("copy", ns, "DtoH", "pageable", 7), ("copy", ns, "HtoD", "pinned", stream)],
                ("sync_stream", stream),
            ]
        )

    # Python always takes a moment between two calls.
    actions = [("launch", "a", MS), *(choose() for _ in range(chance.randrange(5, 30)))]
    return [step for action in actions for step in (action, ("think", chance.randrange(1, 99)))]
