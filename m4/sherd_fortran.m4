# SHERD_PROG_MPIFC
# Takes MPIFC, else FC, else the first MPI wrapper on the path. Adds --without-fortran and --with-fmoddir.
AC_DEFUN([SHERD_PROG_MPIFC], [
AC_ARG_VAR([MPIFC], [MPI Fortran compiler; takes precedence over FC])
AC_ARG_WITH([fortran], [AS_HELP_STRING([--without-fortran], [leave out the Fortran module (optional)])],
            [], [with_fortran=check])
AC_ARG_WITH([fmoddir], [AS_HELP_STRING([--with-fmoddir=DIR], [where to install sherd.mod @<:@INCLUDEDIR@:>@])],
            [], [with_fmoddir='${includedir}'])
AC_SUBST([fmoddir], [$with_fmoddir])
AS_IF([test -n "$MPIFC"], [FC=$MPIFC])
AS_IF([test "$with_fortran" = no], [FC=no])
AC_PROG_FC([mpifort mpiifx ftn])

have_fortran=no
AS_IF([test -n "$FC" && test "$FC" != no], [
    AC_MSG_CHECKING([whether $FC links Fortran 2018 programs with mpi_f08])
    cat >conftest.F90 <<END
program check
    use mpi_f08
    real, pointer :: values(:)
    call MPI_Init()
    call clear(values)
contains
    subroutine clear(array)
        real, pointer :: array(..)
        select rank (array)
        rank (1); nullify (array)
        end select
    end subroutine
end program
END
    AS_IF([$FC $FCFLAGS $LDFLAGS conftest.F90 -o conftest >&AS_MESSAGE_LOG_FD 2>&1], [have_fortran=yes])
    rm -f conftest.F90 conftest
    AC_MSG_RESULT([$have_fortran])])
AS_IF([test $have_fortran = yes], [],
      [test "$with_fortran" = yes || test "$with_fortran" = check -a -n "$MPIFC"],
      [AC_MSG_ERROR([Fortran is needed, but no compiler works: see config.log, and set MPIFC])],
      [FC=no])
AM_CONDITIONAL([HAVE_FORTRAN], [test $have_fortran = yes])
])
