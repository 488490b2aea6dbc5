# SHERD_CHECK_BLAS
# Adds --with-blas[=NAME|DIR] and --without-blas. Sets have_blas to the one found or "no", BLAS_CFLAGS, BLAS_LIBS,
# HAVE_BLAS for Automake, and CBLAS_HEADER and HAVE_OPENBLAS for C.
AC_DEFUN([SHERD_CHECK_BLAS], [
AC_ARG_WITH([blas], [AS_HELP_STRING([--with-blas@<:@=NAME|DIR@:>@],
            [the models' CBLAS: a name for pkg-config or for -l, such as openblas, blis or mkl-dynamic-lp64-seq,
             or where one is installed (optional)])], [], [with_blas=check])
AC_ARG_VAR([BLAS_CFLAGS], [compiler flags for CBLAS])
AC_ARG_VAR([BLAS_LIBS], [linker flags for CBLAS; takes precedence over --with-blas])
have_blas=no
sherd_blas_cflags=$BLAS_CFLAGS
AS_IF([test "$with_blas" = no], [],
      [test -n "$BLAS_LIBS"], [SHERD_TRY_BLAS([$BLAS_LIBS])],
      [AS_CASE([$with_blas], [yes|check|*/*], [sherd_names="openblas flexiblas blis builtin cblas blas"],
               [sherd_names=$with_blas])
       for sherd_name in $sherd_names; do
           BLAS_CFLAGS=$sherd_blas_cflags BLAS_LIBS=-l$sherd_name
           AS_CASE([$sherd_name:$with_blas],
               [builtin:*], [BLAS_LIBS=],
               [*/*], [BLAS_CFLAGS="$BLAS_CFLAGS -I$with_blas/include -I$with_blas/include/$sherd_name"
                       BLAS_LIBS="-L$with_blas/lib -L$with_blas/lib64 $BLAS_LIBS"],
               [PKG_CHECK_EXISTS([$sherd_name], [BLAS_CFLAGS="$BLAS_CFLAGS `$PKG_CONFIG --cflags $sherd_name`"
                                                 BLAS_LIBS=`$PKG_CONFIG --libs $sherd_name`])])
           SHERD_TRY_BLAS([$sherd_name])
           test "$have_blas" = no || break
       done])
AS_IF([test "$have_blas" != no], [],
      [test "$with_blas" != check -a "$with_blas" != no],
      [AC_MSG_ERROR([CBLAS is needed but was not found: see config.log, and set BLAS_CFLAGS and BLAS_LIBS])],
      [BLAS_CFLAGS= BLAS_LIBS=])
AM_CONDITIONAL([HAVE_BLAS], [test "$have_blas" != no])
])

# SHERD_TRY_BLAS(NAME)
AC_DEFUN([SHERD_TRY_BLAS], [
AC_MSG_CHECKING([for cblas_sgemm in $1])
sherd_saved_CPPFLAGS=$CPPFLAGS sherd_saved_LIBS=$LIBS
CPPFLAGS="$BLAS_CFLAGS $CPPFLAGS" LIBS="$BLAS_LIBS $LIBS"
for sherd_header in mkl_cblas.h cblas.h; do
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$sherd_header>]],
                                    [[void (*volatile linked)(void) = (void (*)(void))cblas_sgemm; return !linked;]])],
                   [have_blas="$1"; break])
done
AS_IF([test "$have_blas" = no], [AC_MSG_RESULT([no])], [
    AC_MSG_RESULT([yes])
    AC_DEFINE_UNQUOTED([CBLAS_HEADER], [<$sherd_header>], [The header that declares cblas_sgemm.])
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$sherd_header>]], [[return openblas_get_parallel() == OPENBLAS_THREAD;]])],
                   [AC_DEFINE([HAVE_OPENBLAS], [1], [Define if the CBLAS is OpenBLAS.])])])
CPPFLAGS=$sherd_saved_CPPFLAGS LIBS=$sherd_saved_LIBS
])
