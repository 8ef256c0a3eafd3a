"""A device's memory as sentences and tables."""

from collections.abc import Iterator

import msgspec

from gpuprof import units
from gpuprof.memory import DeviceMemory, Holder, Memory
from gpuprof.render import data, display
from gpuprof.render.blocks import Block, Item, Prose, lay_out
from gpuprof.render.display import Column, Table, as_rows
from gpuprof.wording import counted, spell

DEFAULT_ROWS = 10
_MOST_DEVICES = 3


def render(found: Memory, warnings: list[str], form: str, *, width: int, top: int | None) -> str:
    if form == "json":
        return data.render(msgspec.to_builtins(found), warnings, form)
    if form == "csv":
        return data.as_csv(_flatten(found))
    blocks: list[Block] = []
    worst = sorted(found.devices, key=_judge, reverse=True)
    for device in found.devices if len(worst) <= _MOST_DEVICES else worst[:_MOST_DEVICES]:
        blocks.append(Prose(name_device(device, found), list(list_facts(device)), hanging=True))
        blocks += list_tables(device, top or DEFAULT_ROWS)
    if others := worst[_MOST_DEVICES:]:
        blocks.append(Prose("", [Item("", [_sum_up(others)])]))
    return lay_out(blocks, form, width)


def _judge(device: DeviceMemory) -> tuple[int, ...]:
    leak = device.leak.bytes if device.leak else 0
    return bool(device.failures), leak, device.device is not None, device.peak_bytes


def _sum_up(others: list[DeviceMemory]) -> str:
    least, most = (units.size(pick(own.peak_bytes for own in others)) for pick in (min, max))
    faults = {
        "ran out of memory": sum(bool(own.failures) for own in others),
        "leak": sum(bool(own.leak) for own in others),
    }
    said = "".join(f" {count:,} of them {fault}." for fault, count in faults.items() if count)
    return (
        f"Those are the worst. The peaks of {counted(len(others), 'other')} are from {least} to "
        f"{most}.{said} "
        f"{spell('--format json')} has them all."
    )


def name_device(device: DeviceMemory, found: Memory) -> str:
    rank = f" of rank {device.rank}" if len({own.rank for own in found.devices}) > 1 else ""
    return ("Host memory" if device.device is None else f"GPU {device.device}") + rank


def list_facts(device: DeviceMemory) -> Iterator[Item]:
    for failure in device.failures[-1:]:
        count = f", the last of {len(device.failures)} to fail," if device.failures[1:] else ""
        text = f"An allocation of {units.size(failure.bytes)}{count} failed"
        text += f" at {failure.source}" if failure.source else ""
        if failure.allocated_bytes and failure.reserved_bytes:
            sizes = map(units.size, (failure.allocated_bytes, failure.reserved_bytes))
            text += ", with {} in use of {} reserved".format(*sizes)
        if failure.private_pool_bytes:
            text += (
                f". {units.size(failure.private_pool_bytes)} is unused in private pools, such as "
                "a CUDA graph's, which this request cannot draw on. Delete graphs that are no "
                "longer needed, or let them share a pool (`pool=` of torch.cuda.graph)."
            )
        yield Item("Out of memory", [text])
    above = " above the capture's start" if device.since_capture_began else ""
    yield Item("Peak", [_state_use(device.peak_bytes, device.reserved_at_peak_bytes, above)])
    yield Item("At the end", [_state_use(device.final_bytes, device.reserved_bytes, above)])
    if device.residents:
        held = (f"{holder.name} {units.size(holder.bytes)}" for holder in device.residents)
        yield Item("Held all along", [", ".join(held)])
    if device.leak:
        owner = f", allocated at {device.leak.source}" if device.leak.source else ""
        yield Item("Leak", [f"{units.size(device.leak.bytes)} per step{owner}"])
    elif device.growth_per_step_bytes is not None:
        yield Item("Growth", [f"{_show_size(device.growth_per_step_bytes)} per step"])


def list_tables(device: DeviceMemory, limit: int) -> Iterator[Table]:
    by = "line" if any(holder.source for holder in device.holders) else "operator"
    for what, holders in (("kind", device.roles), (by, device.holders), ("module", device.modules)):
        rows = [
            row | {"share": holder.bytes / (device.peak_bytes or 1)} | _list_place(holder)
            for row, holder in zip(as_rows(holders[:limit]), holders, strict=False)
        ]
        columns = [
            display.NAME,
            Column("function", "Function"),
            Column("calls", "Calling", spare=1),
        ]
        columns += [Column("bytes", "Bytes", _show_size), display.SHARE]
        if rows:
            notes = display.note_hidden_rows(len(holders), limit)
            yield Table(f"Live at the peak, by {what}", columns, rows, notes)


def _list_place(holder: Holder) -> dict[str, str]:
    source = holder.source
    return {"function": source.function, "calls": source.calls or ""} if source else {}


def _state_use(used: int, reserved: int | None, above: str) -> str:
    text = f"{_show_size(used)} in use{above}"
    return f"{text}, of {units.size(reserved)} reserved" if reserved else text


def _show_size(size: int) -> str:
    return "-" * (size < 0) + units.size(abs(size))


def _flatten(found: Memory) -> dict[str, list[display.Row]]:
    lists = ("holders", "modules", "roles", "residents", "failures")
    devices = msgspec.to_builtins(found.devices)
    tables = {"devices": list(map(data.flatten_row, devices))}
    for name in lists:
        tables[name] = [
            {"rank": device["rank"], "device": device["device"], **data.flatten_row(row)}
            for device in devices
            for row in device[name]
        ]
    return tables
