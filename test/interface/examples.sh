#!/bin/sh
# Runs the examples, each of which fails unless it reaches its answer.
set -u
# shellcheck source=test/interface/report.sh
. "$TEST_SRCDIR/test/interface/report.sh"

# example NAME RANKS [ARGUMENT]
example() {
    if [ -x "$TEST_BUILDDIR/examples/$1" ]; then
        check "$1" env TEST_RANKS="$2" sh "$TEST_SRCDIR/test/support/run-test" "$TEST_BUILDDIR/examples/$1" ${3:+"$3"}
    else
        skip "$1" "it needs Fortran and BLAS"
    fi
}

example fit 2
example inverse 2 "$TEST_SCRATCH"
example closure 2
finish
