"""Threads, memory limits, argument checks, the console and the output directory."""
