# SHERD_PROG_CXX
# Finds a C++ compiler, or sets CXX to "no", which keeps Libtool from insisting on one.
AC_DEFUN([SHERD_PROG_CXX], [
AC_REQUIRE([AC_PROG_CXX])
AC_LANG_PUSH([C++])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM()], [], [CXX=no])
AC_LANG_POP([C++])
])

# SHERD_CHECK_EMULATOR
# The tests compile the CUDA kernels as C++. Sets have_emulator, EMULATOR_CXXFLAGS and EMULATOR_SANITIZERS. Without
# exceptions and guards, the C compiler can link them.
AC_DEFUN([SHERD_CHECK_EMULATOR], [
EMULATOR_CXXFLAGS="-std=c++20 -O1 -g1 -ffp-contract=off -fno-math-errno -fno-strict-aliasing -fno-exceptions \
-fno-threadsafe-statics -fvisibility=hidden"
AC_MSG_CHECKING([whether $CXX compiles emulated kernels that $CC links])
cat >conftest-kernel.cpp <<END
#include <utility>
extern "C" int kernel(float *x) { return __builtin_bit_cast(int, std::exchange(*x, 0)); }
END
have_emulator=no
sherd_saved_LIBS=$LIBS
for EMULATOR_SANITIZERS in "-fsanitize=address,alignment,bounds -fno-sanitize-recover=all" ""; do
    LIBS="conftest-kernel.o $EMULATOR_SANITIZERS $sherd_saved_LIBS"
    AS_IF([$CXX $EMULATOR_CXXFLAGS $EMULATOR_SANITIZERS -c conftest-kernel.cpp >&AS_MESSAGE_LOG_FD 2>&1],
          [AC_LINK_IFELSE([AC_LANG_PROGRAM()], [have_emulator=yes; break])])
done
LIBS=$sherd_saved_LIBS
rm -f conftest-kernel.cpp conftest-kernel.o
AS_IF([test $have_emulator = yes -a -z "$EMULATOR_SANITIZERS"], [have_emulator="yes, without AddressSanitizer"])
AC_MSG_RESULT([$have_emulator])
AC_SUBST([EMULATOR_CXXFLAGS])
AC_SUBST([EMULATOR_SANITIZERS])
])
