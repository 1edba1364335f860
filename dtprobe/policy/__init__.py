"""Deciding: devices and a request in, a policy out. Nothing here probes."""
