#!/bin/sh
# Runs the networks' tests again, on the device that they were linked for.
export TEST_DEVICE="${TEST_DEVICE:-emulator}"
status=0
for program in pytorch random; do
    sh "$TEST_SRCDIR/test/support/run-test" "$TEST_BUILDDIR/test/net/$program" || status=1
done
exit $status
