"""Turning what a profiler left in the staging folder into a run's files.

Each profile is cleaned of secrets and given a visible name before anything else is done with it,
so no later failure loses it.
"""

import gzip
import shutil
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from gpuprof import readers
from gpuprof.capture import explain
from gpuprof.capture.facts import describe_run, read_journals
from gpuprof.capture.job import Job
from gpuprof.capture.output_names import REPORT_SUFFIX, OutputNames
from gpuprof.capture.ownership import find_foreign_files, list_own_files
from gpuprof.capture.request import Outcome, Recording
from gpuprof.errors import GpuprofError
from gpuprof.protocol.journal import Journal
from gpuprof.protocol.status import Status
from gpuprof.system import disks
from gpuprof.system.cache import checksum
from gpuprof.system.outputs import Staging
from gpuprof.trace.model import Trace
from gpuprof.wording import first_few

_OWNER_ONLY = 0o600


@dataclass
class _Profile:
    names: OutputNames
    process: Status | None
    trace: Trace
    export: Path | None = None  # while it is still in the staging folder


class Publisher:
    """Publishes as profiles arrive: some while the job runs, and the rest at its end."""

    def __init__(self, job: Job, staging: Staging) -> None:
        self._job, self._staging = job, staging
        self._names = job.names
        self._profiles: dict[Path, _Profile] = {}
        self._warnings: list[str] = []
        self._diagnostics = ""  # of a profile with nothing in it
        self._raw: list[Path] = []  # published as the profiler wrote them
        self._checksums: dict[Path, str] = {}
        self._journals: list[Journal] = []
        self.files: list[Path] = []
        self.failures: list[GpuprofError] = []

    @property
    def traces(self) -> list[Trace]:
        return [replace(p.trace, journals=self._journals) for p in self._profiles.values()]

    @property
    def profiles(self) -> list[Path]:
        """The quickest file to read each trace from again."""
        return [Path(trace.source) for trace in self.traces]

    def publish(self, outcome: Outcome) -> None:
        """Whatever is finished and new. What goes wrong is added to `failures`."""
        self._journals = read_journals(self._staging.folder, outcome) or self._journals
        try:
            if recordings := self._collect(outcome):
                self._publish_profiles(recordings, outcome)
        except GpuprofError as error:
            self.failures.append(error)
        except OSError as error:
            self.failures.append(GpuprofError(f"Could not write the run's files: {error}."))

    def conclude(self, outcome: Outcome) -> list[str]:
        """Publish the rest, and give the run's warnings. Raises if there is nothing to show."""
        self.publish(outcome)
        outcome = self._job.backend.compare_with_record(outcome, self.traces)
        secrets = self.warn_of_secrets(outcome)
        if self.failures and not self._profiles:
            first = self.failures[0]
            said = " ".join([str(first), *(said for said in secrets if said not in str(first))])
            raise GpuprofError(said, status=first.status, log=first.log)
        if not self._profiles:
            raise explain.explain_no_capture(self._job, outcome, self._diagnostics)
        if self._names.facts in self.files and self._names.facts.exists():
            self._write_facts(outcome)  # now with the exit status
        return [*explain.list_warnings(self._job, outcome), *self._warnings, *secrets]

    def warn_of_secrets(self, outcome: Outcome) -> list[str]:
        backend = self._job.backend
        raw = [path for path in (*self._raw, *backend.list_leftovers(outcome)) if path.exists()]
        return [backend.warn_of_secrets(*raw)] if raw else []

    def _collect(self, outcome: Outcome) -> list[Recording]:
        job, folder = self._job, self._staging.folder
        found = job.backend.collect(job, folder, outcome)
        idle = [process for process in outcome.processes if process not in outcome.workers]
        ended_well = outcome.status == 0 and not outcome.interrupted
        is_early = not any(p.opened or p.error for p in outcome.processes) and not job.plan.whole
        # A program that ended before its window has left its step times.
        timings = [Recording(p.file(folder, "timings"), ".json", p) for p in outcome.workers]
        if ended_well and is_early and any(recording.path.exists() for recording in timings):
            return [recording for recording in timings if recording.path.exists()]
        return [self._clean(recording) for recording in found if recording.process not in idle]

    def _clean(self, recording: Recording) -> Recording:
        """One that cannot be cleaned is published raw, and `_read` then gives the reason."""
        job = self._job
        if not recording.is_raw or job.names.suffix == REPORT_SUFFIX:
            return recording
        try:
            path = job.backend.clean(job.tool, recording.path, self._staging.folder)
        except (GpuprofError, OSError):
            return recording
        if path != recording.path:
            recording.path.unlink()
        return Recording(path, path.suffix, recording.process)

    def _publish_profiles(self, recordings: list[Recording], outcome: Outcome) -> None:
        job = self._job
        if any(map(self._is_retake, recordings)) and not explain.is_whole(job, outcome):
            self._set_first_take_aside()
        wanted = replace(self._names, suffix=recordings[0].suffix)
        older = self._find_older_files(wanted)
        wanted_files = [*replace(job, names=wanted).outputs, *wanted.existing_per_process()]
        wanted_files = [path for path in wanted_files if path in older]
        # Older files stay until the new ones have proved whole.
        aside = wanted.unused("new" if explain.is_whole(job, outcome) else "partial")
        names = aside if older else wanted
        assign = partial(
            OutputNames.assign,
            processes=[recording.process for recording in recordings],
            several=self._has_several(recordings, outcome),
        )
        placed = [self._place(r, own) for r, own in zip(recordings, assign(names), strict=True)]
        read = [self._read(own, r, outcome) for r, own in zip(recordings, placed, strict=True)]
        if not any(read):
            return
        traces = [*self.traces, *(profile.trace for profile in read if profile)]
        outcome = job.backend.compare_with_record(outcome, traces)
        may_replace = self._staging.force and not find_foreign_files(job, wanted_files)
        if older and may_replace and explain.is_whole(job, outcome) and not self.failures:
            names = wanted
            for profile, own in zip(read, assign(wanted), strict=True):
                if profile:
                    self._rename(profile, replace(own, suffix=profile.names.suffix))
        elif older:
            is_whole = explain.is_whole(job, outcome)
            why = f"found {first_few(older)} in its way" if is_whole else "ended early"
            self._warnings.append(
                f"The run {why}, so its files are {names.stem}.* and replace nothing."
            )
        self._names = self._names if self._profiles else names
        self._profiles |= {profile.names.profile: profile for profile in filter(None, read)}
        self._derive_files(outcome)
        report = replace(wanted, suffix=REPORT_SUFFIX).profile
        if job.backend.needs_export and report.exists() and report not in self.files:
            older.append(report)
            self._raw.append(report)
        if names is wanted and (stale := [str(path) for path in older if path not in self.files]):
            self._warnings.append(
                f"Left over from an earlier run, and not replaced: {', '.join(stale)}."
            )

    def _is_retake(self, recording: Recording) -> bool:
        """A window starts again if it proves to have opened before the training."""
        owners = (profile.process for profile in self._profiles.values())
        pids = {owner.pid for owner in owners if owner}
        return recording.process is not None and recording.process.pid in pids

    def _set_first_take_aside(self) -> None:
        """The first take's files stay, as those of an older run would."""
        self._warnings.append(
            f"{self._names.stem}.* holds calls of a model from before its optimizer was made."
        )
        self._profiles.clear()
        self.files.clear()

    def _find_older_files(self, names: OutputNames) -> list[Path]:
        outputs = replace(self._job, names=names).outputs
        forced = [names.timeline] if self._staging.force else []
        found = dict.fromkeys([*outputs, *forced, *names.existing_per_process()])
        return [path for path in found if path.exists() and path not in self.files]

    def _has_several(self, recordings: list[Recording], outcome: Outcome) -> bool:
        owners = [r.process for r in recordings] + [p.process for p in self._profiles.values()]
        pids = {(owner.host, owner.pid) for owner in owners if owner}
        if pids:  # a rank whose capture is lost or late still shows that there are ranks
            pids |= {(p.host, p.pid) for p in outcome.workers if p.rank is not None}
        return len(recordings) > 1 or len(pids) > 1

    def _place(self, recording: Recording, names: OutputNames) -> OutputNames:
        path, names = recording.path, replace(names, suffix=recording.suffix)
        if recording.is_raw:
            path.chmod(_OWNER_ONLY)
        if names.suffix.endswith(".gz"):
            try:
                path = _compress(path)
            except OSError as error:
                names = replace(names, suffix=names.suffix.removesuffix(".gz"))
                self._warnings.append(f"The trace could not be compressed: {error.strerror}.")
        is_own = names.profile in self._profiles and self._is_retake(recording)
        if names.profile.exists() and not is_own:
            names = names.unused("new")
        self._move(path, names.profile)
        self._raw += [names.profile] if recording.is_raw else []
        return names

    def _read(self, names: OutputNames, recording: Recording, outcome: Outcome) -> _Profile | None:
        job, path, export = self._job, names.profile, None
        try:
            if recording.is_raw and job.backend.needs_export:
                export = job.backend.clean(job.tool, path, self._staging.folder)
            trace = readers.read(export or path, name=str(path))
        except (GpuprofError, OSError) as error:
            fault = outcome.disk_fault if outcome.disk_fault not in str(error) else ""
            message = " ".join(filter(None, [fault, str(error), f"The capture is kept as {path}."]))
            self.failures.append(GpuprofError(message, log=getattr(error, "log", "")))
            return None
        if trace.extent or trace.replays:
            return _Profile(names, recording.process, trace, export)
        path.unlink()  # both NVIDIA tools can write a valid file with nothing in it
        self.files.remove(path)
        if export:
            export.unlink()
        self._diagnostics = " ".join(trace.diagnostics)
        return None

    def _rename(self, profile: _Profile, names: OutputNames) -> None:
        self._move(profile.names.profile, names.profile)
        self.files.remove(profile.names.profile)
        self._raw += [names.profile] if profile.names.profile in self._raw else []
        profile.names, profile.trace = names, replace(profile.trace, source=str(names.profile))

    def _derive_files(self, outcome: Outcome) -> None:
        """The smallest first, for a disk that is nearly full."""
        self._write(self._names.config, lambda path: path.write_text(self._job.config.text))
        self._write_facts(outcome)
        for profile in self._profiles.values():
            if profile.export:
                self._move(profile.export, profile.names.export)
                profile.export = None
                profile.trace = replace(profile.trace, source=str(profile.names.export))
        if self._job.has_timeline:
            self._write(self._names.timeline, partial(self._job.draw_timeline, self.traces))
        self._write_facts(outcome)  # now with all the files

    def _write_facts(self, outcome: Outcome) -> None:
        for path in set(self.files) - {*self._checksums, self._names.facts}:
            with suppress(OSError):  # the program may have deleted it
                self._checksums[path] = checksum(path)
        known = list_own_files(self._names) or {}  # an earlier run's stay ours to replace
        known |= {path.name: own for path, own in self._checksums.items()}
        files = {name: own for name, own in known.items() if (self._names.folder / name).exists()}
        text = describe_run(
            self._job, outcome, self.traces, dict(sorted(files.items())), self._journals
        )
        self._write(self._names.facts, lambda path: path.write_text(text))

    def _write(self, output: Path, write: Callable[[Path], object]) -> None:
        staged = self._staging.path(output)
        try:
            write(staged)
            self._move(staged, output)
        except OSError as error:
            cause = disks.explain_full(output.parent) if disks.is_full(output.parent) else ""
            with suppress(OSError):
                staged.unlink()
            message = f"Could not write {output}: {error.strerror or error}. {cause}".strip()
            if output not in self.files:
                self.failures.append(GpuprofError(f"{message} The profile itself is kept."))

    def _move(self, source: Path, output: Path) -> None:
        force = self._staging.force or output in self.files
        replace(self._staging, force=force).publish({output: source})
        self._checksums.pop(output, None)
        if output not in self.files:
            self.files.append(output)


def _compress(path: Path) -> Path:
    target = path.with_suffix(".gz")
    try:
        with path.open("rb") as plain, gzip.open(target, "wb", compresslevel=3) as packed:
            shutil.copyfileobj(plain, packed)
    except OSError:
        target.unlink(missing_ok=True)
        raise
    path.unlink()
    return target
