# SHERD_IF_FLAGS(FLAGS, IF-ACCEPTED, [IF-NOT])
AC_DEFUN([SHERD_IF_FLAGS], [
AC_MSG_CHECKING([whether $CC accepts $1])
sherd_saved_CFLAGS=$CFLAGS
CFLAGS="-Werror $1"
AC_COMPILE_IFELSE([AC_LANG_SOURCE([[int answer(void); int answer(void) { return 0; }]])],
                  [sherd_accepted=yes], [sherd_accepted=no])
CFLAGS=$sherd_saved_CFLAGS
AC_MSG_RESULT([$sherd_accepted])
AS_IF([test $sherd_accepted = yes], [$2], [$3])
])

# SHERD_CHECK_FLAGS
# Sets SHERD_CFLAGS. Without contraction every instruction set gives the same bits; without errno and traps to
# preserve, square roots and selects vectorise.
AC_DEFUN([SHERD_CHECK_FLAGS], [
SHERD_CFLAGS=
for flag in -std=c11 -ffp-contract=off -fno-math-errno -fno-trapping-math -fopenmp-simd -fvisibility=hidden \
            -Wall -Wextra; do
    SHERD_IF_FLAGS([$flag], [SHERD_CFLAGS="${SHERD_CFLAGS:+$SHERD_CFLAGS }$flag"])
done
AC_SUBST([SHERD_CFLAGS])
])

# SHERD_CHECK_ISAS
# Finds the instruction sets to build kernels for. Which of them runs is decided on the compute node.
AC_DEFUN([SHERD_CHECK_ISAS], [
sherd_isas=c
AS_CASE([$host_cpu],
    [x86_64], [
        SHERD_IF_FLAGS([-mavx2], [AVX2_CFLAGS="-mavx2"])
        SHERD_IF_FLAGS([-mavx512f -mavx512bw -mavx512dq -mavx512vl],
                       [AVX512_CFLAGS="-mavx512f -mavx512bw -mavx512dq -mavx512vl"])
        AS_IF([test -n "$AVX512_CFLAGS"],
              [SHERD_IF_FLAGS([-mprefer-vector-width=512],
                              [AVX512_CFLAGS="$AVX512_CFLAGS -mprefer-vector-width=512"])])],
    [aarch64], [sherd_neon=yes])
SHERD_IF_FLAGS([-fno-tree-vectorize], [PLAIN_C_CFLAGS=-fno-tree-vectorize])
SHERD_HAVE_ISA([avx2], [AVX2], [test -n "$AVX2_CFLAGS"])
SHERD_HAVE_ISA([avx512], [AVX512], [test -n "$AVX512_CFLAGS"])
SHERD_HAVE_ISA([neon], [NEON], [test -n "$sherd_neon"])
AC_SUBST([PLAIN_C_CFLAGS])
AC_SUBST([AVX2_CFLAGS])
AC_SUBST([AVX512_CFLAGS])
])

# SHERD_HAVE_ISA(name, NAME, CONDITION)
AC_DEFUN([SHERD_HAVE_ISA], [
AM_CONDITIONAL([HAVE_$2], [$3])
AS_IF([$3], [sherd_isas="$sherd_isas $1"
             AC_DEFINE([HAVE_$2], [1], [Define if the $1 kernels are built.])])
])

# SHERD_CHECK_VERSION_SCRIPT
AC_DEFUN([SHERD_CHECK_VERSION_SCRIPT], [
AC_MSG_CHECKING([whether the linker takes a version script])
echo 'CHECK { local: unused; };' >conftest.map
sherd_saved_LDFLAGS=$LDFLAGS LDFLAGS="$LDFLAGS -Wl,--version-script=conftest.map"
AC_LINK_IFELSE([AC_LANG_PROGRAM()], [sherd_has_script=yes], [sherd_has_script=no])
LDFLAGS=$sherd_saved_LDFLAGS
rm -f conftest.map
AC_MSG_RESULT([$sherd_has_script])
AM_CONDITIONAL([HAVE_VERSION_SCRIPT], [test $sherd_has_script = yes])
])
