"""A seeded imitation of a training job, with a little of everything that an analysis looks at."""

import random

import builders
from builders import chrome_file, event

A100 = [{"id": index, "name": "A100", "computeMajor": 8, "computeMinor": 0} for index in (0, 1)]
LAYERS = [
    ("conv", "aten::convolution", "volta_scudnn_128x64", [[8, 3, 32, 32], [16, 3, 3, 3]]),
    ("norm", "aten::batch_norm", "nchwToNhwcKernel<float>", [[8, 16, 30, 30]]),
    ("head", "aten::mm", "ampere_fp16_s16816gemm", [[8, 64], [64, 10]]),
]
STRIDES = ["", "", "", "[1, 1]", "[0, 0]", "[1, 1]", "False"]
# Over the files of `write_inputs`.
COMMANDS = {
    "summary": "summary gpu.json",
    "summary-selected": "summary gpu.json --step 1:2 --range forward --by-shape",
    "summary-ranks": "summary rank0.json rank1.json --table gpu --table ranks",
    "summary-vendors": "summary out.nvvp out.sqlite log.txt",
    "analyze": "analyze gpu.json",
    "analyze-cpu": "analyze cpu.json",
    "analyze-devices": "analyze devices.json --step 2:",
    "analyze-ranks": "analyze rank0.json rank1.json",
    "analyze-pause": "analyze pause.json",
    "whatif": "whatif gpu.json",
    "whatif-ranks": "whatif rank0.json rank1.json --without stragglers --faster gemm=2",
    "roofline": "roofline gpu.json --peak-flops 100 --peak-bandwidth 1000",
    "memory": "memory gpu.json",
    "diff": "diff gpu.json rank1.json",
    "diff-cpu-totals": "diff cpu.json short.json",
}


class Job:
    """Times are whole microseconds."""

    def __init__(self, seed, *, gpu, devices):
        self.chance, self.gpu, self.devices = random.Random(seed), gpu, devices
        self.events, self.now, self.free, self.tid = [], 100, 0, 1

    def spend(self, least, most):
        self.now += self.chance.randint(least, most)

    def record(self, name, category, start, **args):
        self.events.append(event(name, start, self.now - start, category, tid=self.tid, **args))

    def call(self, name, work=None, length=0, category="kernel", stream=7, **args):
        start, link = self.now, {"correlation": len(self.events) + 1}
        self.spend(4, 9)
        if work and self.gpu:
            begin = max(self.now + 5, self.free + 1)
            self.free = begin + length
            device = self.chance.randrange(self.devices)
            self.events.append(event(work, begin, length, category, device, stream, **link, **args))
        if "Synchronize" in name:
            self.now = max(self.now, self.free + 3)
        if self.gpu:
            self.record(name, "cuda_runtime", start, **link)

    def operator(self, name, kernel, length, **args):
        start = self.now
        self.spend(5, 30)
        self.call("cudaLaunchKernel", kernel, self.chance.randint(length, 2 * length))
        self.spend(1, 5)
        self.record(name, "cpu_op", start, **args)

    def step(self, index, loading, length):
        start = self.now
        self.spend(loading, loading + 40 + 9000 * (index == 0))
        self.record(
            "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__", "user_annotation", start
        )
        copy = "Memcpy HtoD (Pageable -> Device)"
        self.call("cudaMemcpyAsync", copy, 150, "gpu_memcpy", bytes=1 << 20)
        forward = self.now
        for number, (module, name, kernel, sizes) in enumerate(LAYERS):
            entered, inputs = self.now, {"Input Dims": sizes, "Concrete Inputs": STRIDES}
            self.operator(name, kernel, length, **inputs, **{"Sequence number": 3 * index + number})
            self.record(f"nn.Module: {module}", "user_annotation", entered)
            memory = {"Bytes": 64, "Total Allocated": self.chance.randrange(1 << 20)}
            place = {"Device Type": 1, "Device Id": 0}
            self.events.append(event("[memory]", entered + 1, 0, **memory, **place) | {"ph": "i"})
        self.record("forward", "user_annotation", forward)
        self.call("cudaStreamSynchronize")
        self.spend(100, 300)
        backward, self.tid = self.now, 2
        for number in reversed(range(len(LAYERS))):
            name = f"autograd::engine::evaluate_function: Layer{number}Backward0"
            self.operator(
                name, "elementwise_kernel", length, **{"Sequence number": 3 * index + number}
            )
        self.tid = 1
        self.record("backward", "user_annotation", backward)
        self.call("cudaMalloc")
        self.call("cudaLaunchKernel", "ncclKernel_AllReduce", max(3200 - loading, 200), stream=9)
        self.call("cudaDeviceSynchronize")
        self.record(f"ProfilerStep#{index}", "user_annotation", start)


def simulate(
    path, seed, *, pause_at=None, steps=6, loading=900, length=200, gpu=True, devices=1, **metadata
):
    job = Job(seed, gpu=gpu, devices=devices)
    for index in range(steps):
        job.step(index, loading + 20_000 * (index == pause_at), length)
    return chrome_file(job.events, path, deviceProperties=A100, schemaVersion=1, **metadata)


def write_inputs():
    simulate("gpu.json", 1)
    simulate("pause.json", 1, pause_at=3)
    simulate("cpu.json", 2, gpu=False)
    simulate("short.json", 3, gpu=False, steps=2)
    simulate("devices.json", 4, devices=2, loading=20, length=20)
    for rank, loading in enumerate((200, 3000)):
        simulate(f"rank{rank}.json", 5, loading=loading, distributedInfo={"rank": rank})
    builders.nvprof_file(), builders.nsys_file(), builders.text_file(builders.NVPROF_SUMMARY)
