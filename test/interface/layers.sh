#!/bin/sh
# maint/check_layers.py accepts a small tree that keeps its rules, and names each way of breaking them.
set -u
# shellcheck source=test/interface/report.sh
. "$TEST_SRCDIR/test/interface/report.sh"
scratch=$(mktemp -d "$TEST_SCRATCH/layers.XXXXXX")
trap 'rm -rf "$scratch"' EXIT
tree=$scratch/good

# header FILE INCLUDED...
header() {
    file=$tree/$1
    shift
    mkdir -p "${file%/*}"
    : >"$file"
    for included; do echo "#include \"$included\"" >>"$file"; done
}

# code FILE FUNCTION CALLED [OBJECT]
code() {
    object=$tree/build/${4:-${1%.c}.o}
    mkdir -p "${object%/*}" "$tree/${1%/*}"
    echo "void $3(void); void $2(void) { $3(); }" >"$tree/$1"
    $CC -c -o "$object" "$tree/$1"
}

layers() {
    python3 -B "$TEST_SRCDIR/maint/check_layers.py" --root "$tree" "$tree/build" >"$scratch/output" 2>&1
}

# refused NAME WORDS COMMAND...: the words appear once the command has changed a copy of the good tree.
refused() {
    tree=$scratch/$1 words=$2
    cp -R "$scratch/good" "$tree"
    shift 2
    "$@"
    check "${tree##*/}" fails_saying "$words"
}

fails_saying() {
    ! layers && grep -F "$1" "$scratch/output"
}

if ! python3 -c 'from itertools import pairwise' 2>/dev/null; then
    skip layers "the checker needs Python 3.10"
    finish
    exit
fi

header include/sherd.h
echo 'void public_call(void); /* not private_call() */' >"$tree/include/sherd.h"
header lib/api/engine.h lib/config/keys.h lib/runtime/transport/messages.h sherd.h
header lib/config/keys.h
header lib/runtime/transport/messages.h lib/plan/plan.h
header lib/plan/plan.h mpi/group.h offload/pool.h
header mpi/group.h mpi/queue.h
header mpi/queue.h
header offload/pool.h
code tools/main.c command public_call
code models/mlp/create.c model public_call
code lib/api/public.c public_call private_call
code lib/api/private.c private_call group
code mpi/group.c group status mpi/.libs/group.o
code base/status.c status abort
check a_tree_that_keeps_the_rules_passes layers

refused circle_of_includes "mpi/queue.h includes mpi/group.h" header mpi/queue.h mpi/group.h
refused circle_of_a_call_and_an_include "mpi/queue.c uses group of mpi/group.c" code mpi/queue.c queue group
refused circle_of_calls "lib/api/public.c uses private_call of lib/api/private.c" \
    code lib/api/private.c private_call public_call
refused file_directly_in_lib "lib/loose.h lies directly in lib/" header lib/loose.h
refused unknown_folder "lib/gpu/gpu.h lies in a folder" header lib/gpu/gpu.h
refused include_upwards "lib/optim/ may not use lib/api/" header lib/optim/adam.h lib/api/engine.h
refused relative_include_upwards "base/ may not use mpi/" header base/log.h ../mpi/group.h
refused call_upwards "kernels/table.c uses public_call of lib/api/public.c, but" \
    code kernels/table.c table public_call kernels/.libs/libavx2_la-table.o
refused checkpoint_uses_config "lib/checkpoint/ may not use lib/config/" \
    header lib/checkpoint/save.h lib/config/keys.h
refused offload_uses_mpi "offload/ may not use mpi/" header offload/pool.h mpi/queue.h
refused plan_calls_mpi "may take only types from mpi/" code lib/plan/plan.c plan group
refused model_includes_the_engine "only through public calls" header models/mlp/mlp.h lib/api/engine.h
refused model_makes_a_private_call "uses private_call of" code models/mlp/create.c model private_call
refused command_calls_mpi "tools/ may reach mpi/ only" code tools/main.c command group
refused nothing_built "no object files" rm -r "$scratch/nothing_built/build"
finish
