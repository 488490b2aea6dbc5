#!/bin/sh
# Configures on a mock of an old system: CUDA 12.6, shm_open in librt, and no CUnit.
set -u
# shellcheck source=test/interface/report.sh
. "$TEST_SRCDIR/test/interface/report.sh"
if [ -e "$TEST_SRCDIR/config.status" ]; then
    skip configure "the sources are configured in place, so they cannot be again"
    finish
    exit
fi
work=$(mktemp -d "$TEST_SCRATCH/configure-XXXXXX") || exit 1
trap 'rm -rf "$work"' EXIT
cd "$work" || exit 1

mkdir -p cuda/bin cuda/include cuda/lib64
echo '#define cudaSetDevice(number) 0' >cuda/include/cuda_runtime_api.h
echo '!<arch>' >cuda/lib64/libcudart_static.a
# Its default target, like any below 70, lacks __grid_constant__.
cat >cuda/bin/nvcc <<END
#!/bin/sh
case "\$*" in
--list-gpu-code) printf 'sm_%s\n' 50 52 53 60 61 62 70 72 75 80 86 87 89 90 ;;
*compute_[56]*) exit 1 ;;
*-gencode*) echo 'int kernel;' | $CC -c -x c - -o conftest-kernel.o ;;
*) exit 1 ;;
esac
END
cat >cc <<END
#!/bin/sh
case " \$* " in
*" -lrt "* | *" -c "* | *" -E "*) ;;
*" conftest.c "*) ! grep -q shm_open conftest.c || exit 1 ;;
esac
exec $CC "\$@"
END
chmod +x cuda/bin/nvcc cc

# The build's own arguments say where the dependencies are.
eval "set -- $("$TEST_BUILDDIR/config.status" --config)"
check it_configures "$TEST_SRCDIR/configure" "$@" --quiet --cache-file=/dev/null --disable-dependency-tracking \
    --without-fortran --without-cunit --with-cuda="$work/cuda" --with-cuda-arch= --without-cudnn-frontend \
    NVCC="$work/cuda/bin/nvcc" NVCCFLAGS= MPICC="$work/cc" LIBS=

targets=$(sed -n 's/^CUDA_NVCCFLAGS = //p' Makefile | grep -o 'code=[a-z]*_[0-9]*' | tr '\n' ' ')
check each_generation_gets_real_code [ "$targets" = "code=sm_70 code=sm_80 code=sm_90 code=compute_70 " ]
check librt_is_linked grep -q '^LIBS = .*-lrt' Makefile

tests_fail() {
    ! MAKEFLAGS='' make check-local 2>message && grep -q 'need CUnit' message
}
check a_check_without_cunit_fails_and_says_why tests_fail
finish
