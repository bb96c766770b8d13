#!/bin/bash
# An executor's preStop hook. On SIGPWR the executor, which is process 1, finishes its tasks, moves
# its blocks to other executors and exits. The hook must last that long, because SIGTERM follows it.
# The signal is repeated because an executor that is still starting ignores it.
while kill -s PWR 1; do
    sleep 2
done
