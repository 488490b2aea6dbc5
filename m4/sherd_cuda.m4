# SHERD_CHECK_CUDA
# Adds --with-cuda[=DIR], --without-cuda and --with-cuda-arch. Sets have_cuda, cuda_targets, HAVE_CUDA for Automake,
# NVCC, CUDA_NVCCFLAGS, CUDA_CFLAGS and CUDA_LIBS. The runtime is linked statically and loads the driver only when it
# is called, so programs start on nodes that have none.
AC_DEFUN([SHERD_CHECK_CUDA], [
AC_ARG_WITH([cuda], [AS_HELP_STRING([--with-cuda@<:@=DIR@:>@], [use CUDA 12 or later, installed under DIR (optional)])],
            [], [with_cuda=check])
AC_ARG_WITH([cuda-arch], [AS_HELP_STRING([--with-cuda-arch=LIST],
            [compute capabilities to compile for, such as 80,90; later GPUs compile the kernels when they first
             run them @<:@each generation that nvcc knows, from 70 on@:>@])])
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
      [CUDA_CFLAGS= CUDA_LIBS= cuda_targets=])
AC_SUBST([CUDA_NVCCFLAGS])
AC_SUBST([CUDA_CFLAGS])
AC_SUBST([CUDA_LIBS])
AM_CONDITIONAL([HAVE_CUDA], [test $have_cuda = yes])
SHERD_CHECK_CUDA_LIBRARIES
])

# SHERD_CHECK_CUDA_LIBRARIES
# Adds --with-cudnn-frontend[=DIR] and --with-cudnn=DIR. Sets have_cudnn for attention and have_cudnn_h for
# convolutions, HAVE_CUBLAS, HAVE_CUDNN and HAVE_CUDNN_H for Automake, and
# CUDNN_NVCCFLAGS and CUDNN_LIBS. Only headers are needed, since the libraries are loaded at run time.
AC_DEFUN([SHERD_CHECK_CUDA_LIBRARIES], [
AC_ARG_WITH([cudnn-frontend], [AS_HELP_STRING([--with-cudnn-frontend@<:@=DIR@:>@],
            [use cuDNN's fused attention, with NVIDIA's cudnn_frontend.h in DIR/include (optional)])],
            [], [with_cudnn_frontend=check])
AC_ARG_WITH([cudnn], [AS_HELP_STRING([--with-cudnn=DIR], [cuDNN 9 is installed under DIR, and not with CUDA])])
sherd_folders=${sherd_cuda:-/usr/local/cuda}
sherd_folders="\"$sherd_folders/lib64/\", \"$sherd_folders/lib/\""
CUDNN_NVCCFLAGS="-std=c++17 -O1 --compiler-options=-fPIC,-fvisibility=hidden"
AS_CASE([$with_cudnn], [yes|''], [], [no], [test "$with_cudnn_frontend" != check || with_cudnn_frontend=no],
        [CUDNN_NVCCFLAGS="$CUDNN_NVCCFLAGS -isystem $with_cudnn/include"
         sherd_folders="\"$with_cudnn/lib/\", \"$with_cudnn/lib64/\", $sherd_folders"])
AS_CASE([$with_cudnn_frontend], [yes|no|check], [],
        [CUDNN_NVCCFLAGS="$CUDNN_NVCCFLAGS -isystem $with_cudnn_frontend/include"])
AC_DEFINE_UNQUOTED([CUDA_LIBRARY_FOLDERS], [$sherd_folders], [Where NVIDIA's libraries are looked for last.])

have_cublas=no have_cudnn=no have_cudnn_h=no CUDNN_LIBS=
AS_IF([test $have_cuda = yes], [
    AS_CASE([$with_cudnn], [yes|no|''], [], [CUDA_CFLAGS="-isystem $with_cudnn/include $CUDA_CFLAGS"])
    sherd_saved_CPPFLAGS=$CPPFLAGS CPPFLAGS="$CUDA_CFLAGS $CPPFLAGS"
    AC_CHECK_HEADER([cublasLt.h], [have_cublas=yes])
    AS_IF([test $have_cublas = yes -a "$with_cudnn" != no], [
        AC_MSG_CHECKING([for the headers of cuDNN 9])
        AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <cudnn.h>]], [[_Static_assert(CUDNN_MAJOR == 9, "");]])],
                          [have_cudnn_h=yes])
        AC_MSG_RESULT([$have_cudnn_h])])
    CPPFLAGS=$sherd_saved_CPPFLAGS])
AS_IF([test $have_cublas = yes -a "$with_cudnn_frontend" != no], [
    dnl Compiling these headers takes a minute, so they are only preprocessed.
    AC_MSG_CHECKING([for the headers of cudnn-frontend and cuDNN 9])
    cat >conftest-cudnn.cc <<END
#include <cudnn_frontend.h>
#if CUDNN_MAJOR < 9 || CUDNN_FRONTEND_VERSION < 11500
#error too old
#endif
END
    AS_IF([$NVCC $CUDNN_NVCCFLAGS $NVCCFLAGS -E conftest-cudnn.cc >/dev/null 2>&AS_MESSAGE_LOG_FD],
          [have_cudnn=yes CUDNN_LIBS=-lstdc++])
    rm -f conftest-cudnn.cc
    AC_MSG_RESULT([$have_cudnn])])
AS_IF([test $have_cudnn = no -a "$with_cudnn_frontend" != no -a "$with_cudnn_frontend" != check],
      [AC_MSG_ERROR([fused attention needs CUDA with cuBLAS, and the headers of cuDNN 9 and cudnn-frontend 1.15 or later: see config.log, and check --with-cudnn-frontend=DIR and --with-cudnn=DIR])])
AS_IF([test $have_cudnn_h = no -a -n "$with_cudnn" -a "$with_cudnn" != no],
      [AC_MSG_ERROR([convolutions with cuDNN need CUDA with cuBLAS, and the headers of cuDNN 9: see config.log, and check --with-cudnn=DIR])])
AC_SUBST([CUDNN_NVCCFLAGS])
AC_SUBST([CUDNN_LIBS])
AM_CONDITIONAL([HAVE_CUBLAS], [test $have_cublas = yes])
AM_CONDITIONAL([HAVE_CUDNN], [test $have_cudnn = yes])
AM_CONDITIONAL([HAVE_CUDNN_H], [test $have_cudnn_h = yes])
])

# SHERD_CUDA_TARGETS
# A GPU runs the code for any earlier one of its generation, so by default the first of each is enough. Kernels need
# 70 or later, and 110 is only in embedded systems. A GPU that has no code of its own compiles the PTX.
AC_DEFUN([SHERD_CUDA_TARGETS], [
AS_IF([test -n "$with_cuda_arch"],
      [cuda_targets=`echo "$with_cuda_arch" | sed 's/,/ /g; s/sm_//g; s/\.//g'`],
      [cuda_targets=`$NVCC --list-gpu-code 2>&AS_MESSAGE_LOG_FD | sed -n 's/^sm_\([[0-9]]*\)$/\1/p' | sort -n |
           awk '{ target = $ 0 + 0 } target >= 70 && target != 110 && !seen[[int(target / 10)]]++ { printf "%s%d", gap, target; gap = " " }'`])
for sherd_arch in $cuda_targets; do
    CUDA_NVCCFLAGS="$CUDA_NVCCFLAGS -gencode=arch=compute_$sherd_arch,code=sm_$sherd_arch"
done
test -n "$with_cuda_arch" || sherd_arch=${cuda_targets%% *}
CUDA_NVCCFLAGS="$CUDA_NVCCFLAGS -gencode=arch=compute_$sherd_arch,code=compute_$sherd_arch"
])

# SHERD_TRY_CUDA
# Without contraction the GPU gives the CPU's bits; without exceptions and guards, no C++ library is needed.
AC_DEFUN([SHERD_TRY_CUDA], [
CUDA_NVCCFLAGS="-std=c++20 --fmad=false --compiler-options=-fPIC,-fno-exceptions,-fno-threadsafe-statics,-fvisibility=hidden"
SHERD_CUDA_TARGETS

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
