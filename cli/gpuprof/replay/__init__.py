"""Replaying a trace under changes. docs/replay.md gives the model.

sample -> program (host, streams, waits, blocking, collectives) -> graph -> replayer -> predict
"""
