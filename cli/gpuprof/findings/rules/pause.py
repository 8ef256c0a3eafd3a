"""Rare slow steps, which a capture seldom holds. They are known from the whole run's journal."""

from gpuprof.findings.base import Rule

RULE = Rule("pause", for_pauses=("", "Do it less often, or in another thread or process."))
