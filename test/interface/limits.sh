#!/bin/sh
# Under any limit on its address space, the command trains or fails, and never hangs in OpenBLAS.
set -u
# shellcheck source=test/interface/report.sh
. "$TEST_SRCDIR/test/interface/report.sh"
sherd=$TEST_BUILDDIR/sherd
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1

# ends_within KIB COMMAND...
ends_within() {
    # shellcheck disable=SC2016 # for the inner shell
    timeout 30 sh -c 'ulimit -v "$0" && exec "$@"' "$@"
    [ $? != 124 ]
}

if [ ! -x "$sherd" ] || ! "$sherd" info | grep -q OpenBLAS; then
    skip limits "the command is not built with OpenBLAS"
elif ! sh -c 'ulimit -v 8000000 && exec "$0" --version' "$sherd"; then
    skip limits "this build cannot start under a limit, as with AddressSanitizer"
else
    check it_exits_without_room_for_a_pool ends_within 150000 "$sherd" --version
    for kib in 300000 400000 500000 600000; do
        check "training_ends_within_$kib" ends_within $kib "$sherd" train --model tiny --steps 1 \
            --data "$TEST_SRCDIR/README.md"
    done
fi
finish
