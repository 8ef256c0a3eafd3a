"""Rare slow steps, which a capture seldom holds. They are known from the whole run's journal."""

from gpuprof.findings.advice import Advice
from gpuprof.findings.base import Rule

RULE = Rule("pause", for_pauses=("", Advice("Do it less often, or in another thread or process.")))
