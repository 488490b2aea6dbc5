# SHERD_PROG_MPICC
# Takes MPICC, else CC, else the first MPI wrapper on the path.
AC_DEFUN([SHERD_PROG_MPICC], [
AC_ARG_VAR([MPICC], [MPI C compiler; takes precedence over CC])
AS_IF([test -n "$MPICC"], [CC=$MPICC])
AC_PROG_CC([mpicc mpiicx cc gcc])
])

# SHERD_CHECK_MPI
AC_DEFUN([SHERD_CHECK_MPI], [
AC_MSG_CHECKING([whether $CC links MPI 3 programs])
AC_LINK_IFELSE(
    [AC_LANG_PROGRAM([[#include <mpi.h>]],
                     [[MPI_Comm node;
                       return MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &node);]])],
    [AC_MSG_RESULT([yes])],
    [AC_MSG_RESULT([no])
     AC_MSG_ERROR([MPI 3 or later is needed: put mpicc on the path, or set MPICC])])
])
