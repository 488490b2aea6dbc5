# SHERD_CHECK_CUDA
# Adds --with-cuda[=DIR], --without-cuda and --with-cuda-arch. Sets have_cuda, HAVE_CUDA for Automake, NVCC,
# CUDA_NVCCFLAGS, CUDA_CFLAGS and CUDA_LIBS. The runtime is linked statically and loads the driver only when it is
# called, so programs start on nodes that have none.
AC_DEFUN([SHERD_CHECK_CUDA], [
AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [use CUDA 12 or later, installed under DIR (optional)])],
            [], [with_cuda=check])
AC_ARG_WITH([cuda-arch], [AS_HELP_STRING([--with-cuda-arch=LIST],
            [compute capabilities to compile for, such as 80,90; later GPUs compile the kernels when they first
             run them @<:@nvcc's default@:>@])])
AC_ARG_VAR([NVCC], [CUDA compiler])
AC_ARG_VAR([NVCCFLAGS], [CUDA compiler flags])
have_cuda=no
AS_CASE([$with_cuda],
    [no], [NVCC=],
    [yes|check], [AC_PATH_PROG([NVCC], [nvcc], [], [$PATH$PATH_SEPARATOR${CUDA_HOME:-/usr/local/cuda}/bin])],
    [: "${NVCC:=$with_cuda/bin/nvcc}"])
AS_IF([test -n "$NVCC"], [SHERD_TRY_CUDA])
AS_IF([test $have_cuda = yes], [],
      [test "$with_cuda" != check -a "$with_cuda" != no || test "$with_cuda" = check -a -n "$with_cuda_arch"],
      [AC_MSG_ERROR([CUDA is needed, but nvcc is missing or failed: see config.log, and check --with-cuda=DIR and --with-cuda-arch])],
      [CUDA_CFLAGS= CUDA_LIBS=])
AC_SUBST([CUDA_NVCCFLAGS])
AC_SUBST([CUDA_CFLAGS])
AC_SUBST([CUDA_LIBS])
AM_CONDITIONAL([HAVE_CUDA], [test $have_cuda = yes])
have_cublas=no
AS_IF([test $have_cuda = yes], [
    sherd_saved_CPPFLAGS=$CPPFLAGS CPPFLAGS="$CUDA_CFLAGS $CPPFLAGS"
    AC_CHECK_HEADER([cublas_v2.h], [have_cublas=yes
        AC_DEFINE([HAVE_CUBLAS], [1], [Define if the MLP runs on GPUs.])
        AC_DEFINE_UNQUOTED([CUBLAS_DIR], ["$sherd_cuda/lib64"], [Where cuBLAS is looked for last.])])
    CPPFLAGS=$sherd_saved_CPPFLAGS])
AM_CONDITIONAL([HAVE_CUBLAS], [test $have_cublas = yes])
])

# SHERD_TRY_CUDA
# Without contraction the GPU gives the CPU's bits; without exceptions and guards, no C++ library is needed.
AC_DEFUN([SHERD_TRY_CUDA], [
CUDA_NVCCFLAGS="-std=c++20 --fmad=false --compiler-options=-fPIC,-fno-exceptions,-fno-threadsafe-statics,-fvisibility=hidden"
for sherd_arch in `echo "$with_cuda_arch" | sed 's/,/ /g; s/sm_//g; s/\.//g'`; do
    CUDA_NVCCFLAGS="$CUDA_NVCCFLAGS -gencode=arch=compute_$sherd_arch,code=sm_$sherd_arch"
done
AS_IF([test -n "$with_cuda_arch"],
      [CUDA_NVCCFLAGS="$CUDA_NVCCFLAGS -gencode=arch=compute_$sherd_arch,code=compute_$sherd_arch"])

AS_CASE([$with_cuda], [yes|check], [sherd_cuda=`AS_DIRNAME(["$NVCC"])`/..], [sherd_cuda=$with_cuda])
sherd_cuda=`cd "$sherd_cuda" 2>/dev/null && pwd`
AS_IF([test "$sherd_cuda" != /usr],
      [CUDA_CFLAGS="-isystem $sherd_cuda/include" CUDA_LIBS="-L$sherd_cuda/lib64 -L$sherd_cuda/lib "])
CUDA_LIBS="$CUDA_LIBS-lcudart_static -ldl -lrt -lpthread"

AC_MSG_CHECKING([whether $NVCC compiles kernels that $CC links])
echo 'struct s { int i; }; __global__ void k(const __grid_constant__ s a) {}' >conftest-kernel.cu
sherd_saved_CPPFLAGS=$CPPFLAGS sherd_saved_LIBS=$LIBS
CPPFLAGS="$CUDA_CFLAGS $CPPFLAGS" LIBS="conftest-kernel.o $CUDA_LIBS $LIBS"
AS_IF([$NVCC $CUDA_NVCCFLAGS $NVCCFLAGS -c conftest-kernel.cu -o conftest-kernel.o >&AS_MESSAGE_LOG_FD 2>&1],
      [AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <cuda_runtime_api.h>]], [[return (int)cudaSetDevice(0);]])],
                      [have_cuda=yes])])
CPPFLAGS=$sherd_saved_CPPFLAGS LIBS=$sherd_saved_LIBS
rm -f conftest-kernel.cu conftest-kernel.o
AC_MSG_RESULT([$have_cuda])
])
