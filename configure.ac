AC_PREREQ([2.69])
AC_INIT([Sherd], [0.1.0], [], [sherd])
AC_CONFIG_SRCDIR([include/sherd.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
# With this in the top folder, "all" would start a second make, which races with other goals under -j.
AC_CONFIG_HEADERS([build-aux/config.h])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.14 foreign subdir-objects tar-ustar -Wall -Wno-portability-recursive])
AM_SILENT_RULES([yes])

SHERD_PROG_MPICC
SHERD_PROG_MPIFC
SHERD_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])
# Once it has met C++, Libtool reads the Fortran compiler's link line too, and breaks on gfortran's "-l NAME".
predeps_FC= postdeps_FC= predep_objects_FC= postdep_objects_FC= compiler_lib_search_path_FC=
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR
AC_SYS_LARGEFILE

SHERD_CHECK_MPI
SHERD_CHECK_FLAGS
SHERD_CHECK_ISAS
SHERD_CHECK_VERSION_SCRIPT
AC_OPENMP
# Not a search: with -Werror in CFLAGS, Autoconf's test for a function that the compiler knows always fails.
LIBS="-lm $LIBS"
AC_SEARCH_LIBS([pthread_create], [pthread])
# Before glibc 2.34, these are not in the C library.
AC_SEARCH_LIBS([shm_open], [rt])
AC_SEARCH_LIBS([dlopen], [dl])

SHERD_DEPENDENCY([hwloc], [HWLOC], [hwloc], [hwloc.h], [hwloc_topology_set_io_types_filter], [required])
SHERD_DEPENDENCY([jansson], [JANSSON], [jansson], [jansson.h], [json_loadb], [required])
SHERD_DEPENDENCY([libxxhash], [XXHASH], [xxhash], [xxhash.h], [XXH3_64bits_update], [required])
sherd_saved_LIBS=$LIBS LIBS="$XXHASH_LIBS $LIBS"
sherd_saved_CPPFLAGS=$CPPFLAGS CPPFLAGS="$XXHASH_CFLAGS $CPPFLAGS"
AC_CHECK_HEADERS([xxh_x86dispatch.h], [AC_CHECK_FUNCS([XXH3_64bits_update_dispatch])])
LIBS=$sherd_saved_LIBS CPPFLAGS=$sherd_saved_CPPFLAGS
SHERD_DEPENDENCY([liburing], [LIBURING], [uring], [liburing.h], [io_uring_get_probe_ring], [optional])
sherd_saved_LIBS=$LIBS LIBS="$LIBURING_LIBS $LIBS"
AC_CHECK_FUNCS([io_uring_register_iowq_aff])
LIBS=$sherd_saved_LIBS
SHERD_CHECK_CUDA
SHERD_CHECK_BLAS
SHERD_DEPENDENCY([netcdf], [NETCDF], [netcdf], [netcdf.h], [nc_get_vara_double], [optional])
SHERD_DEPENDENCY([cunit], [CUNIT], [cunit], [CUnit/Basic.h], [CU_initialize_registry], [optional])
SHERD_CHECK_EMULATOR
have_tests=$have_cunit
AS_IF([test "$have_emulator" = no], [have_tests=no])
AM_CONDITIONAL([HAVE_TESTS], [test $have_tests = yes])

AC_ARG_VAR([MPIEXEC], [launcher for the tests @<:@mpiexec@:>@])
AC_ARG_VAR([MPIEXEC_NP], [the launcher's flag for the number of ranks @<:@-n@:>@])
: "${MPIEXEC:=mpiexec}" "${MPIEXEC_NP:=-n}"

AC_CONFIG_FILES([Makefile])
AC_OUTPUT

AC_MSG_RESULT([
Sherd $PACKAGE_VERSION
  prefix             $prefix
  compiler           $CC $SHERD_CFLAGS $CFLAGS
  kernels            $sherd_isas
  OpenMP             ${OPENMP_CFLAGS:-no}
  io_uring           $have_liburing
  CUDA               $have_cuda${cuda_targets:+, for $cuda_targets}
  cuDNN convolution  $have_cudnn_h
  cuDNN attention    $have_cudnn
  BLAS, for models   $have_blas
  NetCDF             $have_netcdf
  Fortran            $FC${FCFLAGS:+ $FCFLAGS}
  tests              $have_tests, launched with $MPIEXEC $MPIEXEC_NP
  CUDA emulator      $have_emulator
])
