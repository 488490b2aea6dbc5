#!/bin/sh
# Runs the MLP's tests again, on the device that they were linked for.
export TEST_DEVICE="${TEST_DEVICE:-emulator}"
status=0
for program in training keeping; do
    sh "$TEST_SRCDIR/test/support/run-test" "$TEST_BUILDDIR/test/mlp/$program" || status=1
done
exit $status
