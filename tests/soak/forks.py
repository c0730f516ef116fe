"""Processes that are forked from one which has imported everything, so that thousands can be started and killed."""

import multiprocessing

PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["tests.soak.killed_call", "tests.soak.server"])
