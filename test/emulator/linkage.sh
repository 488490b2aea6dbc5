#!/bin/sh
# AddressSanitizer, and so the emulator, cannot see the shared arrays of a template or an inline function that is
# not static. They are the weak or unique objects that are local to a function.
set -eu
symbols=$(nm "$TEST_BUILDDIR/test/emulator/.libs/libemulated.a")
echo "$symbols" | grep -q ' b _ZZ.*numbers$'
if echo "$symbols" | grep ' [uV] _ZZ'; then
    echo "Make the functions that declare these static."
    exit 1
fi
