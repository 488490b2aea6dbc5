# SHERD_DEPENDENCY(package, PREFIX, library, header, function, required|optional)
# Adds --with-package[=DIR] and --without-package. Flags come from PREFIX_CFLAGS and PREFIX_LIBS, else from DIR,
# else from pkg-config, else from the compiler's own paths. Sets have_package, and HAVE_PREFIX for C and Automake.
AC_DEFUN([SHERD_DEPENDENCY], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1@<:@=DIR@:>@], [use $1, installed under DIR ($6)])],
            [], [with_$1=check])
have_$1=no
AS_CASE([$with_$1],
    [no], [],
    [yes|check], [PKG_CHECK_MODULES([$2], [$1], [], [: "${$2_LIBS:=-l$3}"])],
    [: "${$2_CFLAGS:=-I$with_$1/include}" "${$2_LIBS:=-L$with_$1/lib -L$with_$1/lib64 -l$3}"])
AS_IF([test "$with_$1" != no], [
    AC_MSG_CHECKING([for $5 in $4])
    sherd_saved_CPPFLAGS=$CPPFLAGS sherd_saved_LIBS=$LIBS
    CPPFLAGS="$$2_CFLAGS $CPPFLAGS" LIBS="$$2_LIBS $LIBS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM([[#include <$4>]],
                                    [[void (*volatile linked)(void) = (void (*)(void))$5; return !linked;]])],
                   [have_$1=yes])
    CPPFLAGS=$sherd_saved_CPPFLAGS LIBS=$sherd_saved_LIBS
    AC_MSG_RESULT([$have_$1])])
AS_IF([test $have_$1 = yes],
      [AC_DEFINE([HAVE_$2], [1], [Define if $1 is available.])],
      [test $6 = required || test "$with_$1" != check -a "$with_$1" != no],
      [AC_MSG_ERROR([$1 is needed but was not found: install it, or give --with-$1=DIR])],
      [$2_CFLAGS= $2_LIBS=])
AM_CONDITIONAL([HAVE_$2], [test $have_$1 = yes])
])
