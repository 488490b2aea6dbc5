#!/bin/sh
# The second part of the tutorial. The program itself fails unless its gradient through 10 solver steps matches a
# finite difference, and unless its closure helps.
set -u
# shellcheck source=test/interface/report.sh
. "$TEST_SRCDIR/test/interface/report.sh"
program=$TEST_BUILDDIR/examples/unrolled

# run RANKS UPDATES
run() { TEST_RANKS=$1 sh "$TEST_SRCDIR/test/support/run-test" "$program" "$TEST_SRCDIR/examples/unet.json" "$2"; }

the_gradient_is_the_same_on_any_ranks() {
    output=$(run "1 2 4" 0) || return
    echo "$output"
    echo "$output" | awk '/^slope/ { if (!count++) first = $5; wrong += ($5 - first) ^ 2 > 1e-24 * first ^ 2 }
        END { exit count != 3 || first == 0 || wrong }'
}

if [ -x "$program" ]; then
    check the_gradient_is_the_same_on_any_ranks the_gradient_is_the_same_on_any_ranks
    check the_closure_helps run 2 200
else
    skip tutorial "it needs Fortran"
fi
finish
